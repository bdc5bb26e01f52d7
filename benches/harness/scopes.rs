//! Scoped tasks. rayon is called both from outside its pool and from one of its workers.

use std::hint::black_box;

use super::case::{Case, cores, in_batches};
use super::pools::Pool;

/// The two scopes have the same shape, but no trait in common.
macro_rules! workloads {
    ($module:ident, $scope:ty) => {
        mod $module {
            /// A binary tree of `size` tasks.
            pub fn tree<'env>(scope: &$scope, size: u64) {
                for half in [size / 2, size - size / 2].into_iter().filter(|&half| half > 0) {
                    scope.spawn(move |scope| tree(scope, super::black_box(half) - 1));
                }
            }

            pub fn fan_out<'env>(scope: &$scope, size: u64) {
                (0..size).for_each(|id| scope.spawn(move |_| _ = super::black_box(id)));
            }
        }
    };
}
workloads!(ours, ctlpool::Scope<'env>);
workloads!(theirs, rayon::Scope<'env>);

pub fn cases() -> Vec<Case> {
    type Shape = (&'static str, fn(&ctlpool::Scope<'_>, u64), fn(&rayon::Scope<'_>, u64));
    let shapes: [Shape; 2] = [
        (
            "spawn tree",
            |scope, size| ours::tree(scope, size),
            |scope, size| theirs::tree(scope, size),
        ),
        (
            "fan-out",
            |scope, size| ours::fan_out(scope, size),
            |scope, size| theirs::fan_out(scope, size),
        ),
    ];
    let mut cases = Vec::new();
    for (shape, ours, theirs) in shapes {
        for size in [16, 200_000] {
            let rayon = || rayon::ThreadPool::with_workers(cores());
            let case = Case::new(format!("scope, {shape} of {size}"), 200_000.min(size * 2_000))
                .with(
                    "ctlpool",
                    || ctlpool::ThreadPool::with_workers(cores()),
                    move |pool, tasks| {
                        in_batches(tasks, size, |size| pool.scope(|scope| ours(scope, size)))
                    },
                )
                .with("rayon", rayon, move |pool, tasks| {
                    in_batches(tasks, size, |size| pool.scope(|scope| theirs(scope, size)))
                })
                .with("rayon, from a worker", rayon, move |pool, tasks| {
                    pool.install(|| {
                        in_batches(tasks, size, |size| rayon::scope(|scope| theirs(scope, size)))
                    })
                });
            cases.push(case);
        }
    }
    cases
}
