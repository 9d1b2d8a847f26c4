/* The one way for any libfabric to hear of memory that goes away, without patching mmap. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport.h"

/* It asks as libfabric 1 does. Later ones ask for less. */
bool pgas_may_use_userfaultfd(void) {
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0) close(fd);
    return fd >= 0;
}
