//! Races ctlpool against its peers, and writes a table and two charts to `target/tmp/race`.
//!
//! Arguments select the cases whose names contain them; the tail latencies answer to `tails`.

#[path = "../harness/mod.rs"]
mod harness;

mod charts;
mod rounds;
mod tails;

use std::error::Error;
use std::fs;
use std::path::Path;

use rounds::Standings;

fn main() -> Result<(), Box<dyn Error>> {
    if tails::serve_as_hog() {
        return Ok(());
    }
    let words: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("race");
    fs::create_dir_all(&folder)?;

    let mut report = String::new();
    let mut say = |line: &str| {
        println!("{line}");
        report.extend([line, "\n"]);
    };
    say(Standings::HEADER);
    let mut floods = Vec::new();
    for case in harness::all_cases().iter().filter(|case| is_chosen(&case.name)) {
        let standings = Standings::of(case);
        say(&standings.row());
        floods.extend(case.name.strip_prefix("flood, ").map(|shape| (shape.to_owned(), standings)));
    }
    if !floods.is_empty() {
        charts::throughput(&folder.join("throughput.svg"), &floods)?;
    }
    if is_chosen("tails") {
        say(tails::HEADER);
        for (number, scene) in tails::SCENES.iter().enumerate() {
            let tails = scene.measure();
            scene.rows(&tails).iter().for_each(|row| say(row));
            if number == 0 {
                charts::latency(&folder.join("latency.svg"), &scene.name(), &tails)?;
            }
        }
    }
    fs::write(folder.join("race.md"), report)?;
    eprintln!("written to {}", folder.display());
    Ok(())
}
