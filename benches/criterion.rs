//! Every case under criterion, one contestant after another.

#[allow(dead_code, unused_imports, reason = "the race uses the rest")]
mod harness;

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};

fn every_case(criterion: &mut Criterion) {
    for case in harness::all_cases() {
        let mut group = criterion.benchmark_group(case.name);
        group.sampling_mode(SamplingMode::Flat).sample_size(20);
        group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
        for contestant in &case.contestants {
            let time = LazyCell::new(&contestant.setup);
            group.bench_function(contestant.name, |bencher| bencher.iter_custom(&**time));
        }
    }
}

criterion_group!(benches, every_case);
criterion_main!(benches);
