//! The JDK's pools, in one JVM that warms up once and then takes its turns like any contestant.

use std::cell::{LazyCell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use super::case::Case;

type Pipes = RefCell<(ChildStdin, BufReader<ChildStdout>)>;

thread_local!(static JVM: LazyCell<Pipes> = const { LazyCell::new(start) });

#[allow(clippy::zombie_processes, reason = "it ends with its input, when this process does")]
fn start() -> Pipes {
    let mut java = Command::new("java");
    // The collector with the best throughput, and a heap that is in place from the start.
    java.args(["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-XX:+AlwaysPreTouch"]);
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/Flood.java"));
    let java = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    RefCell::new((java.stdin.unwrap(), BufReader::new(java.stdout.unwrap())))
}

pub fn is_installed() -> bool {
    let found = Command::new("javac").arg("-version").output().is_ok();
    if !found {
        eprintln!("no JDK is on the PATH, so its pools are left out");
    }
    found
}

pub fn enter_floods(case: Case, producers: usize, workers: usize) -> Case {
    ["ThreadPoolExecutor", "ForkJoinPool"].into_iter().fold(case, |case, pool| {
        let time = move |(): &(), tasks: u64| {
            JVM.with(|jvm| {
                let (requests, answers) = &mut *jvm.borrow_mut();
                writeln!(requests, "{pool} {producers} {workers} {tasks}").unwrap();
                Duration::from_nanos(answers.lines().next().unwrap().unwrap().parse().unwrap())
            })
        };
        case.with(pool, || (), time).as_yardstick()
    })
}
