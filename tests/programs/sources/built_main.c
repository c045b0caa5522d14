// Calls built.cu's `check`: directly, or in each library that follows the scene, which it then closes.
#include <dlfcn.h>

int check(const char* scene) __attribute__((weak));

int main(int count, char** words) {
  if (count == 2) return check(words[1]);
  for (int index = 2; index < count; index++) {
    void* library = dlopen(words[index], RTLD_NOW);
    ((int (*)(const char*))dlsym(library, "check"))(words[1]);
    dlclose(library);
  }
}
