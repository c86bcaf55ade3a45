/* Living with other SIGSEGV handlers, and dying when it must. Each scene is a process of its own:
 * this program again, with the scene's name. */
#include "managed/rig.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    HANDLED = 42
};

/* ---- Scenes ---- */

static char *data;
static struct sigaction before;

static void say(const char *text)
{
    if (write(STDERR_FILENO, text, strlen(text)) < 0)
        _exit(1);
}

static void begin(vramp_managed_options options)
{
    fixture_open(NULL);
    open_managed(0, options);
    data = new_buffer(MIB + 100);
}

static void use_both_sides(void)
{
    static uint32_t pattern;
    device_writes(data, MIB, ++pattern, f.a);
    REQUIRE(host_has(data, MIB, pattern));
    say("served;");
}

static void touch_a_wild_pointer(void)
{
    *(volatile char *)mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
}

static void install(void (*handler)(int, siginfo_t *, void *), int flags)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags},
              &before);
}

static void exits(int number, siginfo_t *info, void *context)
{
    (void)context;
    _exit(number == SIGSEGV && info->si_addr ? HANDLED : 1);
}

static void calls_the_one_before(int number, siginfo_t *info, void *context)
{
    say("theirs;");
    before.sa_sigaction(number, info, context);
}

/* As Python's faulthandler does. */
static void raises_again(int number, siginfo_t *info, void *context)
{
    (void)info, (void)context;
    say("theirs;");
    sigaction(number, &before, NULL);
    raise(number);
}

static void only_ours(void)
{
    begin((vramp_managed_options){0});
    use_both_sides();
    touch_a_wild_pointer();
}

static void theirs_before(void)
{
    install(exits, 0);
    only_ours();
}

static void install_after(void (*handler)(int, siginfo_t *, void *), int flags)
{
    begin((vramp_managed_options){0});
    install(handler, flags);
    use_both_sides();
    touch_a_wild_pointer();
}

static void chaining_after(void)
{
    install_after(calls_the_one_before, 0);
}

static void raising_after(void)
{
    install_after(raises_again, SA_NODEFER);
}

static void theirs_comes_and_goes(void)
{
    begin((vramp_managed_options){0});
    for (int i = 0; i < 20; i++) {
        vramp_lease lease = acquire(data, MIB, WRITE, f.a);
        install(raises_again, SA_NODEFER);
        release(lease);
        host_writes(data, 4, 1);
        sigaction(SIGSEGV, &before, NULL);
    }
    use_both_sides();
    touch_a_wild_pointer();
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static size_t recurse(volatile size_t depth)
{
    volatile char frame[512] = {0};
    return depth ? recurse(depth + 1) + (size_t)frame[depth % 512] : 0;
}

static void stack_overflow(void)
{
    static char stack[64 * KIB];
    setrlimit(RLIMIT_STACK, &(struct rlimit){8 * MIB, 8 * MIB});
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    install(exits, SA_ONSTACK);
    begin((vramp_managed_options){0});
    use_both_sides();
    recurse(1);
}

static void past_the_end(void)
{
    begin((vramp_managed_options){0});
    use_both_sides();
    *(volatile char *)(data + MIB + PAGE) = 1;
}

static void after_the_free(void)
{
    begin((vramp_managed_options){0});
    use_both_sides();
    OK(vramp_managed_free(rig.managed, data));
    *(volatile char *)data = 1;
}

static void jump_into_a_buffer(void)
{
    begin((vramp_managed_options){0});
    use_both_sides();
    void (*code)(void);
    memcpy(&code, &data, sizeof code);
    code();
}

static void sent_by_kill(void)
{
    begin((vramp_managed_options){0});
    use_both_sides();
    raise(SIGSEGV);
}

static void left_acquired(void)
{
    begin((vramp_managed_options){.lease_seconds = 0.05});
    acquire(data + PAGE, 100, WRITE, f.a);
    host_writes(data + PAGE, 4, 1);
}

static void write_to(void *address)
{
    *(volatile char *)address = 1;
}

static void kernel_at_the_cpus_address(void)
{
    begin((vramp_managed_options){0});
    acquire(data, MIB, WRITE, f.a);
    OK(vramp_stream_call(f.a, write_to, data));
    OK(vramp_stream_synchronize(f.a));
}

static void without_a_handler(void)
{
    begin((vramp_managed_options){.flags = VRAMP_MANAGED_NO_FAULTS});
    device_writes(data, MIB, 1, f.a);
    vramp_lease lease = acquire(data, PAGE, READ, NULL);
    sigaction(SIGSEGV, NULL, &before);
    REQUIRE(host_has(data, PAGE, 1) && before.sa_handler == SIG_DFL);
    release(lease);
    say("served;");
    REQUIRE(host_has(data, MIB, 1));
}

static void exit_with_everything_open(void)
{
    begin((vramp_managed_options){0});
    use_both_sides();
    acquire(data, MIB, WRITE, f.a);
    OK(vramp_managed_prefetch(rig.managed, data, MIB, NULL));
}

typedef struct scene {
    const char *name;
    void (*play)(void);
    int ending; /* an exit status, or minus a signal */
    const char *says;
} scene;

static const scene scenes[] = {
    {"m3_a_wild_pointer_still_crashes", only_ours, -SIGSEGV, "served;"},
    {"m3_an_earlier_handler_gets_wild_pointers_alone", theirs_before, HANDLED, "served;"},
    {"m3_a_later_handler_that_calls_ours", chaining_after, -SIGSEGV, "served;theirs;"},
    {"m3_a_later_handler_that_raises_again", raising_after, -SIGSEGV, "served;theirs;"},
    {"m3_a_handler_that_was_removed_stays_so", theirs_comes_and_goes, -SIGSEGV, "served;"},
    {"m3_a_stack_overflow_reaches_its_handler", stack_overflow, HANDLED, "served;"},
    {"m3_an_access_past_the_end_crashes", past_the_end, -SIGSEGV, "served;"},
    {"m3_an_access_after_the_free_crashes", after_the_free, -SIGSEGV, "served;"},
    {"m3_a_jump_into_a_buffer_crashes", jump_into_a_buffer, -SIGSEGV, "served;"},
    {"m3_a_signal_that_was_sent_is_not_swallowed", sent_by_kill, -SIGSEGV, "served;"},
    {"m1_a_lease_left_for_good_is_named_before_the_crash", left_acquired, -SIGSEGV,
     "vramp: the CPU cannot have managed memory: gave up after 0.05 s: 100 bytes at offset 4096 "
     "of buffer \"subject\""},
    {"a_host_kernel_at_the_cpus_address_is_told_so", kernel_at_the_cpus_address, -SIGSEGV,
     "vramp: the CPU cannot have managed memory: a kernel of a `host` device used the CPU's "
     "address"},
    {"no_faults_installs_nothing_and_shows_no_stale_data", without_a_handler, -SIGSEGV, "served;"},
    {"exiting_with_everything_open_is_fine", exit_with_everything_open, 0, "served;"},
};

/* ---- Watching them ---- */

static int watch(const char *name, const char *option, char *said, size_t size)
{
    int ends[2], status = 0;
    pid_t child = 0;
    posix_spawn_file_actions_t actions;
    REQUIRE(pipe(ends) == 0 && posix_spawn_file_actions_init(&actions) == 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    char *arguments[] = {"scene", (char *)name, (char *)option, NULL};
    REQUIRE(posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    size_t length = 0;
    for (ssize_t more; (more = read(ends[0], said + length, size - 1 - length)) > 0;)
        length += (size_t)more;
    said[length] = '\0';
    close(ends[0]);
    REQUIRE(waitpid(child, &status, 0) == child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

static void ends_as_it_should(void **state)
{
    const scene *s = *state;
    char said[8192];
    /* TSan's own wrapper of the handler runs out of stack. */
    if ((THREAD_SANITIZED && s->play == stack_overflow) ||
        (fixture_on_gpu() && s->play == kernel_at_the_cpus_address))
        skip();
    int ending = watch(s->name, NULL, said, sizeof said);
    if (strncmp(s->says, "vramp:", 6) == 0)
        said[strlen(s->says)] = '\0';
    assert_string_equal(said, s->says);
    assert_int_equal(ending, s->ending);
}

static void m3_a_sanitizer_still_reports_wild_pointers(void **state)
{
    (void)state;
    char said[8192];
    if (!SANITIZED)
        skip();
    REQUIRE(watch(scenes[0].name, "keep", said, sizeof said) != 0);
    REQUIRE(strstr(said, "served;") && strstr(said, "Sanitizer: SEGV"));
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[VR_COUNT(scenes) + 1] = {
        cmocka_unit_test(m3_a_sanitizer_still_reports_wild_pointers)};
    for (size_t i = 0; i < VR_COUNT(scenes); i++) {
        tests[i + 1] = (struct CMUnitTest){.name = scenes[i].name,
                                           .test_func = ends_as_it_should,
                                           .initial_state = (void *)&scenes[i]};
        if (argc < 2 || strcmp(argv[1], scenes[i].name) != 0)
            continue;
        if (argc == 2)
            signal(SIGSEGV, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        alarm(60);
        scenes[i].play();
        return 0;
    }
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
