//! Returning from `main` loses no task. The test runs itself again, as the program that returns.

use std::fs::{self, File};
use std::io::Write;
use std::process::{self, Command};
use std::{env, io};

fn append_and_return(path: String) {
    let pool = ctlpool::ThreadPool::builder().build().unwrap();
    for _ in 0..100 {
        let path = path.clone();
        let append = move || File::options().append(true).open(path)?.write_all(b"line\n");
        pool.execute(move || append().unwrap()).unwrap();
    }
}

fn main() -> io::Result<()> {
    if let Ok(path) = env::var("CTLPOOL_APPEND_TO") {
        append_and_return(path);
    } else if !env::args().any(|arg| arg == "--list") {
        let path = format!("{}/exit-{}.txt", env!("CARGO_TARGET_TMPDIR"), process::id());
        File::create(&path)?;
        assert!(
            Command::new(env::current_exe()?).env("CTLPOOL_APPEND_TO", &path).status()?.success()
        );
        assert_eq!(fs::read_to_string(&path)?.lines().count(), 100);
        fs::remove_file(path)?;
        println!("returning from main ran all 100 tasks");
    }
    Ok(())
}
