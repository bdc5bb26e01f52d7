//! What the pool's threads get from the kernel: their attributes, and their stacks.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, io, mem, ptr, thread};

use ctlpool::{Builder, PoolHandle, Scheduler, ThreadPool};
use libc::{c_int, c_ulong, pid_t};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use crate::common::{Wait, on_worker, outcome, start, this_thread, without_hanging};
use crate::support::{Log, eventually, in_own_process};

/// In the calls below, this id means the calling thread.
const THIS_THREAD: pid_t = 0;

/// What can be read of any thread of this process.
#[derive(Clone, Debug, PartialEq)]
struct Scheduling {
    nice: c_int,
    policy: c_int,
    cpus: Vec<usize>,
}

impl Scheduling {
    fn of(thread: pid_t) -> Self {
        let mask = sched_getaffinity(Pid::from_raw(thread)).unwrap();
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
        // SAFETY: these calls take no pointers. musl's wrapper of the second always fails.
        let (nice, policy) = unsafe {
            let policy = libc::syscall(libc::SYS_sched_getscheduler, thread);
            (libc::getpriority(libc::PRIO_PROCESS, thread as _), policy as c_int)
        };
        Self { nice, policy, cpus }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Attributes {
    scheduling: Scheduling,
    timer_slack: c_int,
    blocked_signals: Vec<c_int>,
}

fn attributes() -> Attributes {
    // SAFETY: all zeros is a valid signal set, and it outlives the calls that get it.
    unsafe {
        let mut mask = mem::zeroed();
        assert_eq!(libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask), 0);
        Attributes {
            scheduling: Scheduling::of(THIS_THREAD),
            timer_slack: libc::prctl(libc::PR_GET_TIMERSLACK),
            blocked_signals: (1..32).filter(|&id| libc::sigismember(&mask, id) == 1).collect(),
        }
    }
}

fn confine(thread: pid_t, cpu: usize) -> io::Result<()> {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    Ok(sched_setaffinity(Pid::from_raw(thread), &mask)?)
}

/// Changes the current thread, in ways that need no privileges.
fn alter(timer_slack: c_ulong, blocked_signal: c_int) {
    let nice = Scheduling::of(THIS_THREAD).nice + 1;
    // SAFETY: all zeros is a valid signal set, and it outlives the calls that get it.
    unsafe {
        assert_eq!(libc::setpriority(libc::PRIO_PROCESS, 0, nice), 0);
        libc::prctl(libc::PR_SET_TIMERSLACK, timer_slack);
        let mut mask = mem::zeroed();
        libc::sigaddset(&mut mask, blocked_signal);
        assert_eq!(libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut()), 0);
    }
}

/// Makes the current thread differ in every attribute from one that `as_builder` runs on.
fn become_odd() {
    alter(3_000_000, libc::SIGUSR2);
    confine(THIS_THREAD, Scheduling::of(THIS_THREAD).cpus[0]).unwrap();
    // SAFETY: the kernel reads one `int`, the priority.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, THIS_THREAD, libc::SCHED_BATCH, &0) };
}

/// Runs `test` on a thread whose attributes are not the defaults, and passes them to it.
fn as_builder(test: impl FnOnce(Attributes) + Send + 'static) {
    without_hanging(|| {
        alter(70_000, libc::SIGUSR1);
        test(attributes());
    });
}

fn on_odd_thread<T: Send>(submit: impl FnOnce() -> T + Send) -> T {
    thread::scope(|threads| threads.spawn(|| (become_odd(), submit()).1).join().unwrap())
}

fn threads_of_process() -> impl Iterator<Item = pid_t> {
    let id = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    fs::read_dir("/proc/self/task").unwrap().filter_map(id)
}

/// Calls `job` at the end of a chain of joins that is deep enough to leave the worker's thread.
fn on_deep_stand_in<T: Send + 'static>(pool: &PoolHandle, job: fn() -> T) -> T {
    let joiner = this_thread();
    let link =
        move |pool: &_| if this_thread() == joiner { on_deep_stand_in(pool, job) } else { job() };
    start(pool, link).join().unwrap()
}

#[test]
fn a_worker_takes_after_the_builder_whichever_call_starts_it() {
    let calls: [fn(&PoolHandle); 6] = [
        |pool| pool.execute(|| ()).unwrap(),
        |pool| pollster::block_on(pool.execute_async(|| ())).unwrap(),
        |pool| assert!(pool.prestart_core_thread().unwrap()),
        |pool| pool.scope(|scope| scope.spawn(|_| ())),
        |pool| pool.invoke_any([|| ()]).unwrap(),
        |pool| {
            let timers = Scheduler::new(pool.clone());
            timers.schedule(Duration::ZERO, || ()).unwrap().join().unwrap();
        },
    ];
    as_builder(move |expected| {
        for builder in [Builder::single(), Builder::single().thread_factory(|new| new.spawn())] {
            for call in calls {
                let pool = builder.clone().build().unwrap();
                on_odd_thread(|| call(&pool));
                assert_eq!(pool.stats().threads, 1);
                assert_eq!(on_worker(&pool, |_| attributes()), expected);
            }
        }
    });
}

#[test]
fn later_changes_to_the_builder_or_to_a_worker_do_not_spread() {
    as_builder(|expected| {
        let pool = ThreadPool::fixed(2).unwrap();
        become_odd();
        let (first, second) = on_worker(&pool, |pool| {
            let first = attributes();
            become_odd();
            (first, outcome(pool.submit(attributes).unwrap()).unwrap())
        });
        assert_eq!([first, second], [expected.clone(), expected]);
    });
}

#[test]
fn a_stand_in_takes_after_the_builder_and_not_after_its_worker() {
    as_builder(|expected| {
        let found = on_worker(&ThreadPool::single().unwrap(), |pool| {
            become_odd();
            let awaited = Wait::Await.on(pool.submit(attributes).unwrap()).unwrap();
            [awaited, on_deep_stand_in(pool, attributes)]
        });
        assert_eq!(found, [expected.clone(), expected]);
    });
}

#[test]
fn a_stand_in_has_the_cpu_of_its_pinned_worker() {
    let cpus = || Scheduling::of(THIS_THREAD).cpus;
    let last = *cpus().last().unwrap();
    let found = on_worker(&Builder::new().pin_each_to([last]).build().unwrap(), move |pool| {
        [Wait::Await.on(pool.submit(cpus).unwrap()).unwrap(), on_deep_stand_in(pool, cpus)]
    });
    assert_eq!(found, [[last], [last]]);
}

#[test]
fn the_timer_thread_takes_after_the_builder() {
    as_builder(|expected| {
        let pool = Builder::single().name("heir").build().unwrap();
        let timers = on_odd_thread(|| {
            let timers = Scheduler::new(pool.handle());
            timers.schedule(Duration::ZERO, || ()).unwrap().join().unwrap();
            timers
        });
        let is_timer = |thread: &pid_t| {
            let name = fs::read_to_string(format!("/proc/self/task/{thread}/comm"));
            name.is_ok_and(|name| name.trim() == "heir-timer")
        };
        let timer = threads_of_process().find(is_timer).expect("no thread has the timer's name");
        assert_eq!(Scheduling::of(timer), expected.scheduling);
        drop(timers);
    });
}

static AFFINITY_CALLS: AtomicUsize = AtomicUsize::new(0);

/// From now on, `sched_setaffinity` only raises `AFFINITY_CALLS`, on this thread and on those that
/// descend from it. The other tests' threads are not affected.
fn count_affinity_calls() -> io::Result<()> {
    extern "C" fn count(_signal: c_int) {
        AFFINITY_CALLS.fetch_add(1, SeqCst);
    }
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        // The number of the system call comes first in the filter's input.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_sched_setaffinity as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_TRAP, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (yes, unused): (c_ulong, c_ulong) = (1, 0);
    // SAFETY: the handler touches only an atomic, and the kernel copies the program.
    let is_installed = unsafe {
        libc::signal(libc::SIGSYS, count as extern "C" fn(c_int) as libc::sighandler_t);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, yes, unused, unused, unused) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as c_ulong, &program)
                == 0
    };
    if is_installed { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[test]
fn an_unpinned_pool_never_sets_an_affinity() {
    without_hanging(|| {
        if let Err(error) = count_affinity_calls() {
            return println!("skipped: seccomp is not available here ({error})");
        }
        for builder in [Builder::single(), Builder::single().prestart(true)] {
            let pool = builder.build().unwrap();
            let timers = Scheduler::new(pool.handle());
            timers.schedule(Duration::ZERO, || ()).unwrap().join().unwrap();
            on_worker(&pool, |pool| {
                Wait::Await.on(pool.submit(|| ()).unwrap()).unwrap();
                on_deep_stand_in(pool, || ());
            });
            pool.resize(3).unwrap();
            pool.prestart_core_threads().unwrap();
        }
        assert_eq!(AFFINITY_CALLS.load(SeqCst), 0);

        // SAFETY: the filter stops the call, and the kernel would refuse the empty mask anyway.
        unsafe { libc::syscall(libc::SYS_sched_setaffinity, THIS_THREAD, 0, ptr::null::<u8>()) };
        assert_eq!(AFFINITY_CALLS.load(SeqCst), 1, "the filter counts nothing");
    });
}

#[test]
fn a_new_worker_stays_on_the_cpus_that_the_whole_process_was_confined_to() {
    in_own_process(|| {
        let (pool, cpu) = (ThreadPool::cached().unwrap(), Scheduling::of(THIS_THREAD).cpus[0]);
        threads_of_process().for_each(|thread| confine(thread, cpu).unwrap());
        assert_eq!(on_worker(&pool, |_| Scheduling::of(THIS_THREAD).cpus), [cpu]);
    });
}

#[test]
fn the_smallest_stack_survives_panics_with_backtraces() {
    /// Panics in the last task that fits on the worker's own stack.
    fn descend(pool: &PoolHandle) {
        let joiner = this_thread();
        let link = move |pool: &_| (this_thread() == joiner).then(|| descend(pool));
        if start(pool, link).join() == Ok(None) {
            panic!("in the deepest join");
        }
    }
    let errors = in_own_process(|| {
        let panics = Log::new();
        let pool = Builder::single().stack_size(16 << 10).on_panic(panics.hook()).build().unwrap();
        // The first backtrace needs the most stack, since it loads the debug information.
        on_worker(&pool, descend);
        pool.execute(|| panic!("in a plain task")).unwrap();
        eventually("the panic is reported", || panics.len() == 1);
        let scoped = start(&pool, |pool| pool.scope(|scope| scope.spawn(|_| panic!("in a scope"))));
        assert!(outcome(scoped).is_err());
    });
    if let Some(errors) = errors {
        assert_eq!(errors.matches("stack backtrace:").count(), 3, "{errors}");
    }
}
