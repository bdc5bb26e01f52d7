//! Shows which thread runs each of ten tasks, in each of the three presets.

use std::error::Error;
use std::thread;
use std::time::Duration;

use ctlpool::Builder;

fn work() -> String {
    thread::sleep(Duration::from_millis(20));
    thread::current().name().unwrap_or_default().to_owned()
}

fn main() -> Result<(), Box<dyn Error>> {
    let presets = [
        ("single", Builder::single()),
        ("fixed", Builder::fixed(3)),
        ("cached", Builder::cached()),
    ];
    for (name, preset) in presets {
        let pool = preset.name(name).build()?;
        let tasks: Vec<_> = (0..10).map(|_| pool.submit(work)).collect::<Result<_, _>>()?;
        let threads: Vec<_> =
            tasks.into_iter().map(|task| task.join()).collect::<Result<_, _>>()?;
        println!("{}", threads.join(" "));
    }
    Ok(())
}
