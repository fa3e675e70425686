# Language level, warnings and sanitizers. No -march: vector code is chosen at run time.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Assertions stay on: for our own bugs, a crash is better than a wrong answer.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")

set(c_flags -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
            -Wformat-security -fstack-protector-strong)
if(FILTERD_WERROR)
  list(APPEND c_flags -Werror)
endif()
if(FILTERD_SANITIZE)
  list(APPEND c_flags -fsanitize=${FILTERD_SANITIZE} -fno-sanitize-recover=all
              -fno-omit-frame-pointer -g1) # reports need only the lines, and it builds faster
  add_link_options(-fsanitize=${FILTERD_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
add_compile_definitions(_GNU_SOURCE FILTERD_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
