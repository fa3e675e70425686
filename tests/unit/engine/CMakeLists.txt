filterd_unit_tests(filterd_standin filterd_library)
target_link_options(test_engine_parallel_adds PRIVATE
                    LINKER:--wrap=striped_add_begin,--wrap=striped_add_visit)
