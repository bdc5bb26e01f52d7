//! Runs the test service, and collects what it prints.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::backend::Backend;
use crate::support::eventually;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_service");

/// The lines that any number of services have printed, grouped by their first word.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<HashMap<String, Vec<String>>>>);

impl Journal {
    pub fn lines(&self, word: &str) -> Vec<String> {
        self.0.lock().unwrap().get(word).cloned().unwrap_or_default()
    }

    pub fn count(&self, word: &str) -> usize {
        self.0.lock().unwrap().get(word).map_or(0, Vec::len)
    }

    #[track_caller]
    pub fn await_more(&self, word: &str, more: usize) {
        let goal = self.count(word) + more;
        eventually(&format!("a service prints {word:?}"), || self.count(word) >= goal);
    }

    /// Whether every job whose id was printed on a line that starts with `word` has run.
    pub fn all_ran(&self, word: &str) -> bool {
        let ran = HashSet::<String>::from_iter(self.lines("ran"));
        self.lines(word).iter().all(|id| ran.contains(id))
    }
}

pub struct Service {
    child: Child,
    listener: Option<JoinHandle<()>>,
}

impl Service {
    pub fn start(backend: &Backend, version: u32, sends: u64, journal: &Journal) -> Self {
        let mut command = Command::new(PROGRAM);
        command.args([version.to_string(), sends.to_string()]).args(backend.arguments());
        Self::run(command, journal)
    }

    pub fn run(mut command: Command, journal: &Journal) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, journal) = (BufReader::new(child.stdout.take().unwrap()), journal.clone());
        let listener = thread::spawn(move || {
            for line in output.lines().map(Result::unwrap) {
                let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
                journal.0.lock().unwrap().entry(word.into()).or_default().push(rest.into());
            }
        });
        Self { child, listener: Some(listener) }
    }

    /// Closes the service's input, which makes it shut down, and waits for it to exit.
    #[track_caller]
    pub fn stop(mut self) {
        assert!(self.child.wait().unwrap().success());
    }

    #[track_caller]
    pub fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the service ended by itself");
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        _ = self.listener.take().map(JoinHandle::join);
    }
}
