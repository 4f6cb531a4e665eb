//! Runs a scenario once for each seed.

use std::{env, panic::AssertUnwindSafe, time::Duration};

use tokio::runtime::Builder;

/// `SEED=n` replays one run, and `SEEDS=n` runs that many instead of `usual`, from `FIRST_SEED` on.
pub fn for_each_seed<F: Future<Output = ()>>(usual: u64, scenario: impl Fn(u64) -> F) {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let first = number("FIRST_SEED").unwrap_or(0);
    let seeds = number("SEED").map_or(first..first + number("SEEDS").unwrap_or(usual), |seed| seed..seed + 1);
    let fails =
        |seed: &u64| std::panic::catch_unwind(AssertUnwindSafe(|| simulate(scenario(*seed)))).is_err();
    let failed: Vec<_> = seeds.filter(fails).take(8).collect();
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(
        failed.is_empty(),
        "seeds {failed:?} failed; replay with: SEED={} cargo test --test simulation {test}",
        failed[0]
    );
}

/// Runs on a clock that jumps ahead whenever everything is waiting.
pub fn simulate<T>(scenario: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        tokio::time::timeout(Duration::from_secs(3 * 86_400), Box::pin(scenario))
            .await
            .expect("it never ended")
    })
}
