// Settings, and allfold's own stores.

#include <math.h>
#include <stdio.h>

#include "harness.h"

static void settings_go_by_name(void) {
    allfold_options *options = local_options();
    allfold_context *context;
    FAILS(allfold_options_set(options, "timeuot", "1"), ALLFOLD_BAD_SETTING, "ALLFOLD_TIMEOUT");
    REFUSED(allfold_options_set(options, "job-id", "\xff"), "not UTF-8");
    OK(allfold_options_set(options, "transport", "udp"));
    FAILS(allfold_context_create(options, &context), ALLFOLD_BAD_SETTING, "ALLFOLD_TRANSPORT=\"udp\"");
    OK(allfold_options_set(options, "transport", NULL));
    OK(allfold_options_set(options, "timeout", "none"));
    OK(allfold_context_create(options, &context));
    CHECK(allfold_size(context) == 1 && allfold_timeout(context) == INFINITY);
    check_usable(context, 0);
    allfold_context_free(context);
    allfold_options_free(options);
}

static double timeout_with(allfold_options *options) {
    allfold_context *context;
    OK(allfold_context_create(options, &context));
    double seconds = allfold_timeout(context);
    allfold_context_free(context);
    return seconds;
}

// .ci/c sets ALLFOLD_TIMEOUT=60s.
static void the_environment_counts_only_if_asked_for(void) {
    allfold_options *plain, *inherited;
    OK(allfold_options_create(&plain));
    OK(allfold_options_from_env(&inherited));
    CHECK(timeout_with(plain) == 1800 && timeout_with(inherited) == 60 && timeout_with(NULL) == 60);
    OK(allfold_options_set(inherited, "timeout", "5"));
    CHECK(timeout_with(inherited) == 5);
    allfold_options_free(plain);
    allfold_options_free(inherited);
}

static void launched(void *url, int rank) {
    allfold_options *options = local_options();
    allfold_context *context;
    OK(allfold_options_set(options, "RANK", (char[]){(char)('0' + rank), 0}));
    OK(allfold_options_set(options, rank ? "size" : "WORLD_SIZE", "3"));
    OK(allfold_options_set(options, "store", url));
    OK(allfold_context_create(options, &context));
    check_usable(context, rank);
    allfold_context_free(context);
    allfold_options_free(options);
}

static void a_served_store(void) {
    allfold_store *server, *client, *part;
    int port;
    char url[40];
    REFUSED(allfold_store_serve("127.0.0.1", 65536, NULL, NULL, &server), "`port` is 65536");
    FAILS(allfold_store_open("ftp://127.0.0.1", NULL, &client), ALLFOLD_BAD_SETTING, "tcp://host:port");
    OK(allfold_store_serve("127.0.0.1", 0, NULL, &port, &server));
    snprintf(url, sizeof url, "tcp://127.0.0.1:%d", port);
    on_threads(launched, url);
    OK(allfold_store_open(url, NULL, &client));
    in_store(client, check_usable);
    allfold_store_free(client);
    OK(allfold_store_with_prefix(server, "part", &part));
    allfold_store_free(server);
    in_store(part, check_usable);
    allfold_store_free(part);
}

static void a_missing_gpu_is_an_error(void) {
    allfold_options *options = local_options();
    allfold_gpu *gpu = (void *)&gpu;
    OK(allfold_options_set(options, "nccl_path", "no-such-directory/libnccl.so.2"));
#ifdef WITH_NCCL
    FAILS(allfold_gpu_open(options, 0, &gpu), ALLFOLD_NO_GPU, "no-such-directory");
    REFUSED(allfold_nccl_synchronize(NULL, NULL), "`nccl` is null");
    REFUSED(allfold_gpu_window_flush(NULL, NULL), "`window` is null");
#else
    FAILS(allfold_gpu_open(options, 0, &gpu), ALLFOLD_UNSUPPORTED, "feature `nccl`");
#endif
    CHECK(gpu == NULL);
    allfold_options_free(options);
}

void test_setup(void) {
    RUN(settings_go_by_name);
    RUN(the_environment_counts_only_if_asked_for);
    RUN(a_served_store);
    RUN(a_missing_gpu_is_an_error);
}
