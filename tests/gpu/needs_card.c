/* needs_card.c: takes the place of main(), which it calls only if there is a card. Without one the
 * test is skipped, or fails if FILTERD_REQUIRE_CARD is set. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_SKIPPED = 77 };

int test_main(int argc, char **argv) __asm__("__real_main");
int main_with_card(int argc, char **argv) __asm__("__wrap_main");

int main_with_card(int argc, char **argv)
{
    int n_cards;
    cudaError_t error = cudaGetDeviceCount(&n_cards);
    if (error == cudaSuccess)
        return test_main(argc, argv);
    fprintf(stderr, "there is no card: %s\n", cudaGetErrorString(error));
    return getenv("FILTERD_REQUIRE_CARD") ? EXIT_FAILURE : EXIT_SKIPPED;
}
