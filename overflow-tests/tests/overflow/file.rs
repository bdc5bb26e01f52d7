//! Tests that apply only to the file store.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::task::Waker;
use std::time::Duration;

use ctlpool::ThreadPool;
use ctlpool::overflow::{FileStore, JobId, Record, Shelf, Store, StoreErrorKind, Verdict};
use redb::TableDefinition;

use crate::backend::{Backend, Runs};
use crate::service::{Journal, PROGRAM, Service};
use crate::support::eventually;

fn record(job: u32) -> Record {
    Record::new(u128::from(job).into(), job.to_string().into_bytes().into())
}

fn write(backend: &Backend, records: &[Record]) {
    let store = FileStore::open(backend.path()).unwrap();
    assert!(store.put(records).iter().all(Result::is_ok));
}

/// Opens the file as another program would.
fn write_table(backend: &Backend, table: &str, value: &[u8]) {
    let database = redb::Database::create(backend.path()).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(TableDefinition::<u64, &[u8]>::new(table))
        .unwrap()
        .insert(0, value)
        .unwrap();
    transaction.commit().unwrap();
}

#[track_caller]
fn assert_refused_untouched(backend: &Backend, kind: StoreErrorKind, words: &str) {
    let before = fs::read(backend.path()).unwrap();
    let error = FileStore::open(backend.path()).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        error.to_string().contains("jobs.redb") && error.to_string().contains(words),
        "{error}"
    );
    assert!(fs::read(backend.path()).unwrap() == before, "the file was changed");
}

#[test]
fn a_file_of_format_1_opens_whole() {
    let (backend, pool, runs) = (Backend::file(), ThreadPool::single().unwrap(), Runs::default());
    fs::write(backend.path(), include_bytes!("../../fixtures/format-1.redb")).unwrap();
    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    runs.await_jobs(1..=3);
    let id = JobId::from;
    assert_eq!(runs.sorted(), [(1, id(1), 1), (2, id(u128::MAX - 1), 1), (3, id(3), 3)]);
    let [letter] = jobs.dead_letters(10).unwrap().try_into().unwrap();
    let found = (letter.id, &*letter.body, letter.attempts, &*letter.reason);
    assert_eq!(found, (id(4), &b"\xff not JSON"[..], 8, "does not decode: é"));
}

#[test]
fn a_file_that_another_process_holds_is_refused() {
    let (backend, journal) = (Backend::file(), Journal::default());
    let service = Service::start(&backend, 1, 0, &journal);
    eventually("the service has started", || journal.count("started") == 1);
    assert_refused_untouched(&backend, StoreErrorKind::InUse, "is in use");
    service.stop();
    let _store = FileStore::open(backend.path()).unwrap();
    assert_refused_untouched(&backend, StoreErrorKind::InUse, "is in use");
}

#[test]
fn a_newer_file_is_refused() {
    let backend = Backend::file();
    write(&backend, &[record(1)]);
    write_table(&backend, "ctlpool", &[2]);
    assert_refused_untouched(&backend, StoreErrorKind::TooNew, "has format 2");
}

#[test]
fn another_programs_file_is_refused() {
    let backend = Backend::file();
    write_table(&backend, "accounts", b"precious");
    assert_refused_untouched(&backend, StoreErrorKind::Damaged, "another program's");
    for text in ["x", &"a letter\n".repeat(10_000)] {
        fs::write(backend.path(), text).unwrap();
        assert_refused_untouched(&backend, StoreErrorKind::Damaged, "no job store");
    }
}

#[test]
fn a_damaged_file_is_refused_unless_every_job_is_whole() {
    let backend = Backend::file();
    let records: Vec<_> = (0..1000).map(record).collect();
    write(&backend, &records);
    let whole = fs::read(backend.path()).unwrap();
    let (mut rng, mut refusals) = (fastrand::Rng::with_seed(5), 0);
    let used: Vec<_> = (0..whole.len()).filter(|&at| whole[at] != 0).collect();
    for round in 0..300 {
        let mut bytes = whole.clone();
        match round % 3 {
            0 => bytes.truncate(rng.usize(1..whole.len())),
            1 => bytes[rng.usize(..320)] ^= 1 << rng.u8(..8),
            _ => bytes[*rng.choice(&used).unwrap()] ^= 1 << rng.u8(..8),
        }
        fs::write(backend.path(), &bytes).unwrap();
        match FileStore::open(backend.path()) {
            Ok(store) => {
                let deliveries = store.take(1, Waker::noop()).unwrap().deliveries;
                assert!(
                    deliveries.into_iter().map(|delivery| delivery.record).eq(records.clone()),
                    "round {round}"
                );
            }
            Err(error) => {
                assert_eq!(error.kind(), StoreErrorKind::Damaged, "{error}");
                assert!(
                    fs::read(backend.path()).unwrap() == bytes,
                    "round {round} changed the file: {error}"
                );
                refusals += 1;
            }
        }
    }
    assert!(refusals > 100);
}

#[test]
fn damage_in_the_last_write_before_a_crash_is_not_taken_for_a_torn_write() {
    let (backend, crashed) = (Backend::file(), Backend::file());
    let store = FileStore::open(backend.path()).unwrap();
    assert_eq!(store.put(&[Record { body: b"precious"[..].into(), ..record(1) }]), [Ok(())]);
    let mut bytes = fs::read(backend.path()).unwrap();
    let at = bytes.windows(8).position(|window| window == b"precious").unwrap();
    bytes[at] ^= 1;
    fs::write(crashed.path(), bytes).unwrap();
    assert_refused_untouched(&crashed, StoreErrorKind::Damaged, "is damaged");
}

#[test]
fn an_empty_file_becomes_a_store_and_a_missing_folder_is_named() {
    let backend = Backend::file();
    let error = FileStore::open(backend.path().join("in/here")).unwrap_err();
    assert!(error.kind() == StoreErrorKind::Io && error.to_string().contains("here"), "{error}");
    fs::write(backend.path(), "").unwrap();
    backend.assert_empty();
}

/// Runs the shell command `line`, which is given the folder of the file, and then a service that
/// sends without end.
#[cfg(target_os = "linux")]
fn serve_after(mut shell: Command, line: &str, backend: &Backend, journal: &Journal) -> Service {
    shell.args(["-c", &format!(r#"{line} && exec "$@""#)]).arg(backend.path().parent().unwrap());
    shell.args([PROGRAM, "1", &u64::MAX.to_string()]).args(backend.arguments());
    let service = Service::run(shell, journal);
    eventually("a job is refused", || journal.count("refused") > 0);
    service
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_that_fails_hands_its_jobs_back_and_loses_no_other() {
    let (backend, journal) = (Backend::file(), Journal::default());
    serve_after(Command::new("sh"), "trap '' XFSZ && ulimit -f 2048", &backend, &journal).kill();
    let refusal = &journal.lines("refused")[0];
    assert!(
        refusal.starts_with("Io the job store") && refusal.contains("File too large"),
        "{refusal}"
    );

    let service = Service::start(&backend, 1, 0, &journal);
    eventually("every stored job has run", || journal.all_ran("stored"));
    service.stop();
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the right to unshare a mount namespace"]
fn a_disk_that_the_store_has_filled_refuses_jobs_until_the_stored_ones_have_run() {
    let (backend, journal) = (Backend::file(), Journal::default());
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh"]);
    let _service = serve_after(shell, r#"mount -t tmpfs -o size=2m none "$0""#, &backend, &journal);
    assert!(journal.lines("refused")[0].contains("its disk is full"));
    let stored = journal.count("stored");
    journal.await_more("stored", 100);
    eventually("the jobs from before have run", || {
        let ran = HashSet::<String>::from_iter(journal.lines("ran"));
        journal.lines("stored")[..stored].iter().all(|id| ran.contains(id))
    });
}

#[test]
fn the_records_in_flight_are_bounded_in_number_and_in_bytes() {
    for (count, bytes, out) in [(5_000, 1, 2048), (100, 1 << 20, 32)] {
        let backend = Backend::file();
        let body = vec![b'1'; bytes].into();
        write(&backend, &vec![Record { body, ..record(1) }; count]);
        let store = FileStore::open(backend.path()).unwrap();
        let take = || store.take(4, Waker::noop()).unwrap().deliveries.len();
        assert_eq!((take(), take()), (out, 0));
    }
}

#[test]
fn retries_that_are_due_leave_room_for_other_jobs() {
    let backend = Backend::file();
    let retry = Record { shelf: Shelf::Later(Duration::ZERO), ..record(1) };
    write(&backend, &[vec![retry; 5_000], vec![record(2)]].concat());
    let store = FileStore::open(backend.path()).unwrap();
    let deliveries = store.take(1, Waker::noop()).unwrap().deliveries;
    assert!(deliveries.iter().any(|delivery| delivery.record == record(2)));
}

#[test]
fn a_sift_reaches_dead_letters_beyond_the_first_batch() {
    let backend = Backend::file();
    write(
        &backend,
        &Vec::from_iter((0..5_000).map(|job| Record { shelf: Shelf::Dead, ..record(job) })),
    );
    let (store, mut seen) = (FileStore::open(backend.path()).unwrap(), Vec::new());
    let mut judge = |letter: &Record| {
        seen.push(u128::from(letter.id));
        Verdict::Delete
    };
    store.sift_dead_letters(&mut judge).unwrap();
    store.sift_dead_letters(&mut judge).unwrap();
    assert!(seen.into_iter().eq(0..5_000));
}
