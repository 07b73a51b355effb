#include "attach/live/access.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/stat.h>

#include "attach/base/file.h"

/* Task flags, from the kernel's sched.h. */
#define PF_EXITING 0x4
#define PF_FORKNOEXEC 0x40
#define PF_KTHREAD 0x200000

enum {
	STAT_STATE = 3,
	STAT_PARENT = 4,
	STAT_FLAGS = 9,
	STAT_USER_TIME = 14,
	STAT_SYSTEM_TIME = 15,
	STAT_START_TIME = 22,
	STAT_ARGUMENTS_START = 48,
	STAT_ARGUMENTS_END = 49
};
enum {
	YAMA_DESCENDANTS = 1,
	YAMA_ADMIN_ONLY = 2,
	YAMA_NOBODY = 3
};

bool task_stat_read(int task_dir, struct task_stat *stat)
{
	AUTO_FREE char *text = read_text(task_dir, "stat");
	/* The name before this may itself hold spaces and parentheses. */
	const char *space = text ? strrchr(text, ')') : NULL;
	const char *name = space ? strchr(text, '(') : NULL;
	bool complete = false;

	stat->arguments = (struct range){ 0 };
	if (name)
		snprintf(stat->name, sizeof(stat->name), "%.*s", (int)(space - name - 1), name + 1);
	for (int field = STAT_STATE; space && (space = strchr(space + 1, ' ')); field++) {
		const uint64_t number = strtoull(space + 1, NULL, 10);

		if (field == STAT_STATE) {
			stat->state = space[1];
		} else if (field == STAT_PARENT) {
			stat->parent = (pid_t)number;
		} else if (field == STAT_FLAGS) {
			stat->kernel_thread = number & PF_KTHREAD;
			stat->exiting = number & PF_EXITING;
			stat->forked = number & PF_FORKNOEXEC;
		} else if (field == STAT_USER_TIME) {
			stat->user_ticks = number;
		} else if (field == STAT_SYSTEM_TIME) {
			stat->system_ticks = number;
		} else if (field == STAT_START_TIME) {
			stat->start_ticks = number;
			complete = true;
		} else if (field == STAT_ARGUMENTS_START) {
			stat->arguments.start = number;
		} else if (field == STAT_ARGUMENTS_END) {
			stat->arguments.end = number;
		}
	}
	return complete;
}

/* Whether the real, effective and saved ids on a line of a status file all equal `id`. */
static bool ids_equal(const char *status, const char *key, unsigned long id)
{
	char *field = (char *)text_field(status, key);

	for (int i = 0; field && i < 3; i++)
		if (strtoul(field, &field, 10) != id)
			return false;
	return field;
}

static void name_tracer(struct access_facts *facts)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/comm", facts->tracer);
	AUTO_FREE char *name = read_text(AT_FDCWD, path);
	if (name)
		snprintf(facts->tracer_name, sizeof(facts->tracer_name), "%.*s",
			 (int)strcspn(name, "\n"), name);
}

struct access_facts access_gather(pid_t pid, pid_t tid)
{
	struct access_facts facts = { .pid = pid, .we_are_root = geteuid() == 0 };
	struct task_stat stat;
	struct stat mem;
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/task/%d", pid, tid);
	AUTO_CLOSE const int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *status = read_text(dir, "status");
	if (!status || !task_stat_read(dir, &stat))
		return facts;

	AUTO_FREE char *ours = read_text(AT_FDCWD, "/proc/self/status");
	AUTO_FREE char *yama = read_text(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope");
	facts.exists = true;
	facts.zombie = stat.state == 'Z' || stat.state == 'X';
	facts.kernel_thread = stat.kernel_thread;
	facts.tracer = (pid_t)text_number(status, "TracerPid:", 10);
	facts.owner = (uid_t)text_number(status, "Uid:", 10);
	facts.same_user =
		ids_equal(status, "Uid:", getuid()) && ids_equal(status, "Gid:", getgid());
	/* The kernel gives the files of a process that is not dumpable to root. */
	facts.dumpable = fstatat(dir, "mem", &mem, 0) == 0 && mem.st_uid == facts.owner;
	facts.we_may_trace = ours && (text_number(ours, "CapEff:", 16) >> CAP_SYS_PTRACE & 1);
	facts.yama_scope = yama ? (unsigned)text_number(yama, "", 10) : 0;
	if (facts.tracer)
		name_tracer(&facts);
	return facts;
}

static struct plumber_error *explain_privilege(const struct access_facts *facts)
{
	const pid_t pid = facts->pid;

	if (facts->we_are_root)
		return error_new(
			ERROR_NO_CAPABILITY,
			"attaching to process %d needs CAP_SYS_PTRACE, which plumber lacks "
			"although it runs as root; start the container with --cap-add "
			"SYS_PTRACE, or run plumber from the host",
			pid);
	if (!facts->same_user)
		return error_new(ERROR_OTHER_USER,
				 "process %d runs as another user or group (uid %u); "
				 "run plumber as that user, or with sudo",
				 pid, facts->owner);
	if (facts->dumpable && facts->yama_scope >= YAMA_DESCENDANTS)
		return error_new(
			ERROR_YAMA,
			"Yama (kernel.yama.ptrace_scope = %u) forbids attaching to process "
			"%d; run plumber with sudo%s",
			facts->yama_scope, pid,
			facts->yama_scope == YAMA_ADMIN_ONLY
				? ""
				: ", or have the program opt in with prctl(PR_SET_PTRACER)");
	return error_new(ERROR_NO_CAPABILITY,
			 "process %d has changed user, holds capabilities or is not dumpable, so "
			 "attaching needs CAP_SYS_PTRACE; run plumber with sudo",
			 pid);
}

struct plumber_error *access_explain(const struct access_facts *facts)
{
	const pid_t pid = facts->pid;

	if (!facts->exists)
		return error_new(ERROR_NO_SUCH_PROCESS,
				 "there is no process %d; check the pid with ps, and that it is "
				 "the pid in plumber's own namespace",
				 pid);
	if (facts->kernel_thread)
		return error_new(ERROR_KERNEL_THREAD,
				 "%d is a kernel thread, which has no malloc heap; "
				 "for leaks in the kernel, use kmemleak",
				 pid);
	if (facts->zombie)
		return error_new(ERROR_ZOMBIE,
				 "process %d is a zombie: it has exited and its memory is gone; "
				 "scan its successor, or its core if it left one",
				 pid);
	if (facts->tracer)
		return error_new(ERROR_ALREADY_TRACED,
				 "process %d is already traced by process %d (%s); "
				 "detach that, or wait for it to finish",
				 pid, facts->tracer, facts->tracer_name);
	if (facts->yama_scope >= YAMA_NOBODY)
		return error_new(ERROR_YAMA,
				 "Yama (kernel.yama.ptrace_scope = %u) forbids all attaching until "
				 "the next boot; scan a core with -c instead",
				 facts->yama_scope);
	if (!facts->we_may_trace &&
	    (facts->yama_scope || !facts->same_user || !facts->dumpable || facts->we_are_root))
		return explain_privilege(facts);
	return error_new(ERROR_PERMISSION,
			 "the kernel refused access to process %d; run plumber with sudo, and look "
			 "for a seccomp, SELinux or AppArmor rule against ptrace",
			 pid);
}

struct plumber_error *access_refused(pid_t pid, pid_t tid)
{
	const struct access_facts facts = access_gather(pid, tid);

	return access_explain(&facts);
}
