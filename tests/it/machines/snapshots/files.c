/* What BusyBox cannot do to a file: files set|get|set-hex|get-hex|socket|map PATH [NAME [VALUE]] */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Stores each byte that comes on the FIFO `orders` through a mapping, and then answers on `done`. */
static int map(const char *path, const char *orders, const char *done) {
    char *page = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    int from = open(orders, O_RDWR), to = open(done, O_RDWR);
    char byte;
    while (page != MAP_FAILED && read(from, &byte, 1) == 1) {
        *page = byte;
        if (write(to, "\n", 1) != 1) break;
    }
    return 1;
}

int main(int count, char **args) {
    const char *verb = args[1], *path = args[2];
    if (!strcmp(verb, "set")) return setxattr(path, args[3], args[4], strlen(args[4]), 0) != 0;
    if (!strcmp(verb, "get")) {
        char value[256];
        ssize_t length = getxattr(path, args[3], value, sizeof value);
        return length < 0 || printf("%.*s\n", (int)length, value) < 0;
    }
    unsigned char bytes[256];
    if (!strcmp(verb, "set-hex")) {
        size_t length = strlen(args[4]) / 2;
        for (size_t at = 0; at < length; at++) sscanf(args[4] + 2 * at, "%2hhx", bytes + at);
        return setxattr(path, args[3], bytes, length, 0) != 0;
    }
    if (!strcmp(verb, "get-hex")) {
        ssize_t length = getxattr(path, args[3], bytes, sizeof bytes);
        for (ssize_t at = 0; at < length; at++) printf("%02x", bytes[at]);
        return length < 0 || puts("") < 0;
    }
    if (!strcmp(verb, "socket")) {
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        strncpy(address.sun_path, path, sizeof address.sun_path - 1);
        return bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) != 0;
    }
    return map(path, args[3], args[4]);
}
