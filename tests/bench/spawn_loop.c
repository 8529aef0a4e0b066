/* The floor for running commands: spawn_loop COUNT LIMIT PROGRAM [ARG...] */
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

extern char **environ;

int main(int argc, char **argv) {
    int count = atoi(argv[1]), limit = atoi(argv[2]), running = 0;
    pid_t pid;
    while (count--) {
        if (running == limit) wait(NULL), running--;
        if (argc < 4 || posix_spawn(&pid, argv[3], NULL, NULL, argv + 3, environ)) return 1;
        running++;
    }
    while (running--) wait(NULL);
    return 0;
}
