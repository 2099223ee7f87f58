/* usage: member HOST:PORT PATH. Plays the part described in test_members.py. */

#define THREADED
#include <inttypes.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <zookeeper/zookeeper.h>

enum { SESSION_TIMEOUT_MS = 120000 };

static sem_t connected, changed;

static void check(int status, const char *action) {
    if (status != ZOK) {
        fprintf(stderr, "%s: %s\n", action, zerror(status));
        exit(1);
    }
}

static void on_event(zhandle_t *client, int type, int state, const char *path, void *context) {
    (void)client, (void)path, (void)context;
    if (type == ZOO_SESSION_EVENT && state == ZOO_CONNECTED_STATE) {
        sem_post(&connected);
    } else if (type == ZOO_CHANGED_EVENT) {
        sem_post(&changed);
    }
}

int main(int count, char **arguments) {
    if (count != 3) {
        return 2;
    }
    const char *path = arguments[2];
    sem_init(&connected, 0, 0);
    sem_init(&changed, 0, 0);

    zoo_set_debug_level(ZOO_LOG_LEVEL_WARN);
    zhandle_t *client = zookeeper_init(arguments[1], on_event, SESSION_TIMEOUT_MS, NULL, NULL, 0);
    check(client ? ZOK : ZSYSTEMERROR, "connect");
    sem_wait(&connected);

    check(zoo_create(client, path, "hello", 5, &ZOO_OPEN_ACL_UNSAFE, ZOO_EPHEMERAL, NULL, 0),
          "create");
    struct Stat stat;
    check(zoo_exists(client, path, 1, &stat), "watch");
    printf("session %" PRIx64 "\n", (uint64_t)zoo_client_id(client)->client_id);
    fflush(stdout);

    sem_wait(&changed);
    char data[64];
    int length = sizeof data;
    check(zoo_get(client, path, 0, data, &length, &stat), "read");
    printf("changed to %.*s at version %d\n", length, data, stat.version);
    check(zookeeper_close(client), "close");
    return 0;
}
