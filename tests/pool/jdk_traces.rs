//! Replays runs of the JDK's own pool, step by step. `tests/jdk/JdkTraces.java` gives the format.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::thread;

use ctlpool::{Queue, RejectReason, ThreadPool, WhenFull};

use crate::support::{Gate, eventually, sized};

struct Replay {
    // Dropped first, so that the pool can drain.
    gates: HashMap<u32, Gate>,
    pool: ThreadPool,
    drops_newcomer: bool,
    running: Arc<Mutex<BTreeSet<u32>>>,
    released: u64,
}

impl Replay {
    fn open(header: &str) -> Self {
        let [core, max, capacity, policy] = fields(header);
        let when_full = match policy {
            "abort" => WhenFull::Reject,
            "caller_runs" => WhenFull::CallerRuns,
            "discard" => WhenFull::Discard,
            "discard_oldest" => WhenFull::DiscardOldest,
            unknown => panic!("policy {unknown}"),
        };
        let (core, max) = (core.parse().unwrap(), max.parse().unwrap());
        let builder = match capacity {
            "-1" => sized(core, max, 1).queue(Queue::unbounded()),
            capacity => sized(core, max, capacity.parse().unwrap()),
        };
        Self {
            gates: HashMap::new(),
            pool: builder.when_full(when_full).build().unwrap(),
            drops_newcomer: policy == "discard",
            running: Arc::default(),
            released: 0,
        }
    }

    fn execute(&mut self, id: u32) -> &'static str {
        let (submitter, running) = (thread::current().id(), self.running.clone());
        let wait = self.gates.entry(id).or_default().task();
        let before = self.pool.stats();
        let answer = self.pool.execute(move || {
            if thread::current().id() != submitter {
                running.lock().unwrap().insert(id);
                wait();
                running.lock().unwrap().remove(&id);
            }
        });
        let after = self.pool.stats();
        match answer.map_err(|rejected| rejected.reason()) {
            Ok(()) if after.caller_ran > before.caller_ran => "caller",
            Ok(()) if self.drops_newcomer && after.discarded > before.discarded => "discarded",
            Ok(()) => "taken",
            Err(RejectReason::Full) => "full",
            Err(RejectReason::ShutDown) => "shutdown",
            Err(other) => panic!("{other}"),
        }
    }

    fn step(&mut self, step: &str, id: u32) -> String {
        match step {
            "execute" => return self.execute(id).to_owned(),
            "shutdown_now" => return self.pool.shutdown_now().len().to_string(),
            "shutdown" => self.pool.shutdown(),
            "release" => {
                self.gates[&id].open();
                self.released += 1;
            }
            unknown => panic!("step {unknown}"),
        }
        "-".to_owned()
    }

    /// The last three fields of a line, once the pool has come to rest.
    fn at_rest(&self) -> Option<[String; 3]> {
        let ids: Vec<_> = self.running.lock().unwrap().iter().map(u32::to_string).collect();
        let stats = self.pool.stats();
        let may_idle = stats.queued == 0 && self.pool.state() == ctlpool::RunState::Running;
        let still = stats.completed == self.released
            && stats.active == ids.len()
            && (stats.active == stats.threads || may_idle);
        let running = if ids.is_empty() { "-".to_owned() } else { ids.join(",") };
        still.then(|| [stats.threads.to_string(), stats.queued.to_string(), running])
    }
}

fn fields<const N: usize>(line: &str) -> [&str; N] {
    line.split_whitespace().collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn every_step_of_200_jdk_runs_matches() {
    let traces = include_str!("../jdk/jdk-traces.txt").split("pool ").skip(1);
    let mut steps = 0;
    for (number, trace) in traces.enumerate() {
        let mut lines = trace.lines();
        let mut replay = Replay::open(lines.next().unwrap());
        for line in lines {
            let [step, id, result, threads, queued, running] = fields(line);
            let place = format!("trace {number} rests at `{line}`");
            assert_eq!(replay.step(step, id.parse().unwrap()), result, "{place}");
            eventually(&place, || {
                replay.at_rest().is_some_and(|at| at == [threads, queued, running])
            });
            steps += 1;
        }
    }
    assert_eq!(steps, 200 * 40);
}
