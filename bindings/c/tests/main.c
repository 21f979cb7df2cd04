#include "harness.h"

int main(void) {
    test_setup();
    test_callbacks();
    test_collectives();
    test_precision();
    test_messages();
    test_refusals();
    test_groups();
    test_diagnostics();
    test_windows();
    return 0;
}
