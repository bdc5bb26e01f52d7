//! The command line, and the scenes that it runs.

mod options;

mod burst;
mod calibrate;
mod load;
mod stream;

mod tables;

use std::process::ExitCode;

use self::load::Load;
use self::options::{Options, number};
pub(crate) use self::options::{QUEUES, QueueKind};
use crate::machine::{NS, US};

const USAGE: &str = "\
scenes:
  load SUBMITTERS WORKERS TASK_NS   throughput
  stream [CORES [GAP_US]]           cores kept awake by tasks of 1 us, and their latency
  burst [CORES]                     one task for each worker of a sleeping pool
  table                             the cases that have targets, as Markdown
  scaling [TASK_NS]                 throughput by the number of cores, as Markdown
  calibrate [ROUNDS]                the same cases on two real cores and two simulated ones
options:
  --transfer NS   the time for a cache line to pass between cores (33)
  --seed N        chooses the schedule (1)
  --cores N       instead of a core for each thread
  --stalls N      stalls a thread for up to 1 ms, about once in N steps
  --sharded       or the name of another queue
  --capacity N    of the queue
  --reject        WhenFull::Reject, and submitters that try again at once
  --park, --spin  the idle policy
  --window MS     how long `load` warms up, and then measures (2)
  --hot           lists the hottest cache lines of `load` or `stream`";

pub(crate) fn run(words: impl Iterator<Item = String>) -> ExitCode {
    let Err(problem) = run_scene(words) else { return ExitCode::SUCCESS };
    eprintln!("{problem}\n{USAGE}");
    ExitCode::FAILURE
}

fn run_scene(words: impl Iterator<Item = String>) -> Result<(), String> {
    let (options, words) = Options::parse(words)?;
    let (scene, numbers) = words.split_first().ok_or("name a scene")?;
    let numbers = numbers.iter().map(|word| number(word)).collect::<Result<Vec<_>, _>>()?;
    let argument = |index: usize, default| numbers.get(index).copied().unwrap_or(default);
    match (scene.as_str(), &numbers[..]) {
        ("load", &[submitters @ 1..=u64::MAX, workers @ 1..=u64::MAX, nanos]) => {
            let (submitters, workers) = (submitters as usize, workers as usize);
            let load = Load { submitters, workers, task: nanos * NS };
            println!("{}: {load}: {}", options.label(submitters + workers), load.run(options));
        }
        ("stream", [] | [2..=128] | [2..=128, _]) => {
            let (cores, gap) = (argument(0, 16) as usize, argument(1, stream::LIGHT_GAP / US));
            let stream = stream::run(cores, gap * US, options);
            println!("{}: tasks {gap} us apart: {stream}", options.label(cores));
        }
        ("burst", [] | [2..=128]) => {
            let cores = argument(0, 64) as usize;
            println!("{}: {}", options.label(cores), burst::run(cores, options));
        }
        ("table", []) => tables::targets(options),
        ("scaling", [] | [_]) => tables::scaling(argument(0, 1000) * NS, options),
        ("calibrate", [] | [_]) => calibrate::run(argument(0, 15))?,
        _ => return Err(format!("no such scene: {}", words.join(" "))),
    }
    Ok(())
}
