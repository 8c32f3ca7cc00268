#include "harness/sandbox/privileges.h"

#include "harness/sandbox/private_root.h"
#include "support/system.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <format>

namespace kg {
namespace {

void write_proc_setting(const char* path, const std::string& text) {
  const Descriptor file(check_system_call(open(path, O_WRONLY | O_CLOEXEC), path));
  check_system_call(write(file.get(), text.data(), text.size()), path);
}

void drop_root_user(pid_t uid_offset) {
  // RLIMIT_NPROC counts per uid, so each sandbox gets its own. A container may map too few uids for that, or only one.
  constexpr uid_t first_unused_uid = 0x7F000000;
  constexpr uid_t nobody = 65534;
  for (const uid_t user : {first_unused_uid + uid_offset, nobody}) {
    if (setresgid(user, user, user) != 0 && errno == EINVAL) continue;
    check_system_call(setgroups(0, nullptr), "setgroups");
    check_system_call(setresuid(user, user, user), "setresuid");
    return;
  }
}

void drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check_system_call(syscall(SYS_capset, &header, none.data()), "capset");
  check_system_call(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
}

/// Restricts writes with Landlock if the kernel has it, in addition to the read-only mounts.
void restrict_writes() {
  // ABI version 1 would also prevent compilers from renaming files across directories.
  if (syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION) < 2) return;
  constexpr std::uint64_t up_to_version_2 = (1U << 14U) - 1;
  constexpr std::uint64_t reads =
      LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
  const landlock_ruleset_attr handled{.handled_access_fs = up_to_version_2 & ~reads};
  const Descriptor rules(static_cast<int>(
      check_system_call(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0), "Landlock")));
  const auto allow_access = [&](const char* path, std::uint64_t access) {
    const Descriptor directory(check_system_call(open(path, O_PATH | O_CLOEXEC), path));
    const landlock_path_beneath_attr rule{access, directory.get()};
    check_system_call(syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0), "Landlock");
  };
  allow_access(scratch_directory, handled.handled_access_fs);
  allow_access("/dev", LANDLOCK_ACCESS_FS_WRITE_FILE);
  allow_access("/proc", LANDLOCK_ACCESS_FS_WRITE_FILE);
  check_system_call(syscall(SYS_landlock_restrict_self, rules.get(), 0), "Landlock");
}

#ifdef __x86_64__
constexpr std::uint32_t architecture = AUDIT_ARCH_X86_64;
#else
constexpr std::uint32_t architecture = AUDIT_ARCH_AARCH64;
#endif

// Keys outlive the process, System V objects hold memory that is charged to no process, and seccomp cannot inspect the
// arguments of io_uring and clone3. ENOSYS makes libraries fall back to older system calls.
constexpr std::array blocked_system_calls{SYS_add_key,         SYS_request_key, SYS_keyctl,     SYS_shmget, SYS_msgget,
                                          SYS_io_uring_setup,  SYS_clone3,      SYS_unshare,    SYS_setns,  SYS_bpf,
                                          SYS_perf_event_open, SYS_syslog,      SYS_userfaultfd};
// The network namespace isolates these families. It does not isolate some others, such as AF_VSOCK.
constexpr std::array allowed_socket_families{AF_UNIX, AF_INET, AF_INET6, AF_NETLINK};

void filter_system_calls() {
  std::vector<sock_filter> program;
  const auto emit_load = [&](std::uint32_t offset) { program.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, offset}); };
  const auto emit_return = [&](std::uint32_t action) { program.push_back({BPF_RET | BPF_K, 0, 0, action}); };
  const auto emit_jump = [&](unsigned test, std::uint32_t value, std::uint8_t true_offset, std::uint8_t false_offset) {
    program.push_back({static_cast<std::uint16_t>(BPF_JMP | test | BPF_K), true_offset, false_offset, value});
  };
  const auto emit_return_if = [&](unsigned test, std::uint32_t value, std::uint32_t action) {
    emit_jump(test, value, 0, 1);
    emit_return(action);
  };

  emit_load(offsetof(seccomp_data, arch));
  emit_jump(BPF_JEQ, architecture, 1, 0);
  emit_return(SECCOMP_RET_KILL_PROCESS);
  emit_load(offsetof(seccomp_data, nr));
  constexpr std::uint32_t first_x32_call = 0x40000000;
  emit_return_if(BPF_JGE, first_x32_call, SECCOMP_RET_ERRNO | ENOSYS);
  for (const int call : blocked_system_calls) emit_return_if(BPF_JEQ, call, SECCOMP_RET_ERRNO | ENOSYS);

  emit_jump(BPF_JEQ, SYS_clone, 0, 4);
  emit_load(offsetof(seccomp_data, args));
  emit_return_if(BPF_JSET, CLONE_NEWUSER, SECCOMP_RET_ERRNO | EPERM);
  emit_return(SECCOMP_RET_ALLOW);

  emit_jump(BPF_JEQ, SYS_socket, 1, 0);
  emit_return(SECCOMP_RET_ALLOW);
  emit_load(offsetof(seccomp_data, args));
  for (const int family : allowed_socket_families) emit_return_if(BPF_JEQ, family, SECCOMP_RET_ALLOW);
  emit_return(SECCOMP_RET_ERRNO | EAFNOSUPPORT);

  // Without SPEC_ALLOW, older kernels enable Spectre mitigations, which would slow down the code that is timed.
  const sock_fprog filter{static_cast<std::uint16_t>(program.size()), program.data()};
  check_system_call(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter), "seccomp");
}

}  // namespace

void enter_namespaces() {
  constexpr int namespace_flags = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (user == 0 && unshare(namespace_flags) == 0) return;
  check_system_call(unshare(CLONE_NEWUSER | namespace_flags), "create a user namespace");
  write_proc_setting("/proc/self/setgroups", "deny");
  write_proc_setting("/proc/self/uid_map", std::format("{} {} 1", user, user));
  write_proc_setting("/proc/self/gid_map", std::format("{} {} 1", group, group));
}

void drop_privileges(pid_t uid_offset) {
  if (geteuid() == 0) drop_root_user(uid_offset);
  drop_capabilities();
  // Changing the uid clears the dumpable flag, which makes /proc/self inaccessible.
  check_system_call(prctl(PR_SET_DUMPABLE, 1), "prctl");
  restrict_writes();
  filter_system_calls();
}

}  // namespace kg
