// Runs the checks that a program's arguments name, in their order.

#include <stdio.h>
#include <string.h>

struct check {
  const char *name;
  void (*run)(void);
};

#define NAMED(check) {#check, check}

// `checks` ends with an empty entry. The rest and the result are those of `main`.
static int run_checks(const struct check *checks, int count, char **names) {
  setlinebuf(stdout);
  for (int n = 1; n < count; n++) {
    const struct check *check = checks;
    while (check->name && strcmp(check->name, names[n])) check++;
    if (!check->name) {
      fprintf(stderr, "there is no check called %s\n", names[n]);
      return 1;
    }
    check->run();
    printf("ok: %s\n", check->name);
  }
  return 0;
}
