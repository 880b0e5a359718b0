#!/bin/sh
cat > /app/wordfreq.c <<'END'
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct word { char *text; long count; };

static int by_rank(const void *left, const void *right) {
    const struct word *a = left, *b = right;
    return a->count != b->count ? (a->count < b->count ? 1 : -1) : strcmp(a->text, b->text);
}

int main(int argc, char **argv) {
    char *end = "", *text;
    long wanted = argc == 2 ? strtol(argv[1], &end, 10) : 0, all = 0, room = 0, distinct = 0;
    struct word *words = NULL;
    if (wanted < 1 || *end) return 2;
    while (scanf("%*[^A-Za-z]") != EOF && scanf("%m[A-Za-z]", &text) == 1) {
        for (char *c = text; *c; c++) *c = tolower(*c);
        if (all == room && !(words = realloc(words, (room = 2 * room + 64) * sizeof *words))) return 1;
        words[all++] = (struct word){text, 1};
    }
    qsort(words, all, sizeof *words, by_rank);
    for (long i = 0; i < all; i++) {
        if (distinct && !strcmp(words[distinct - 1].text, words[i].text)) words[distinct - 1].count++;
        else words[distinct++] = words[i];
    }
    qsort(words, distinct, sizeof *words, by_rank);
    for (long i = 0; i < distinct && i < wanted; i++) printf("%ld %s\n", words[i].count, words[i].text);
}
END
