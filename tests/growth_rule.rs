//! The rule for growth keeps its promises on the benchmark's traces, in a model of EBS that is not its own.

#![allow(clippy::unwrap_used)]

#[path = "../benches/growth/ebs.rs"]
mod ebs;
#[path = "../benches/growth/peers.rs"]
mod peers;
#[path = "../benches/growth/replay.rs"]
mod replay;
#[path = "../benches/growth/traces.rs"]
mod traces;

use std::path::Path;

use crate::{ebs::Limit, traces::Trace};

fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_zonal-csi"))
}

#[test]
fn no_standard_trace_fills_and_little_is_left_unused() {
    for limit in [Limit::FourPerDay, Limit::SixHours] {
        for trace in traces::standard() {
            let (name, ours) = (trace.name, replay::score(binary(), &trace, limit).unwrap());
            assert_eq!(ours.full_minutes, 0, "{name}");
            assert_eq!(ours.modifications == 0, name == "Sawtooth", "{name}");
            let leanest = peers::leanest(&peers::scores(&trace, limit));
            assert!(
                leanest.is_none_or(|gib| ours.mean_unused_gib <= 1.25 * gib),
                "{name}: {}",
                ours.mean_unused_gib
            );
        }
    }
}

#[test]
fn noise_and_cycles_cause_neither_a_full_disk_nor_a_step_that_ebs_would_delay() {
    for trace in traces::varied(0) {
        let steps = replay::steps(binary(), &trace, Limit::FourPerDay).unwrap();
        let delayed = |view: &ebs::View| view.is_optimizing && steps.contains_key(&view.minute);
        let score = ebs::run(&trace, Limit::FourPerDay, |view| {
            assert!(!delayed(view), "{} at minute {}", trace.name, view.minute);
            steps.get(&view.minute).copied()
        });
        assert_eq!((score.full_minutes, score.modifications), (0, steps.len()), "{}", trace.name);
        let peak = trace.demand.iter().copied().fold(0.0, f64::max);
        assert!(steps.values().all(|size| *size < 3.0 * peak), "{}: {steps:?}", trace.name);
        let minutes = Vec::from_iter(steps.keys());
        assert!(minutes.windows(5).all(|five| five[4] - five[0] >= 24 * 60), "{}", trace.name);
    }
}

#[test]
fn a_step_depends_only_on_rows_that_are_two_minutes_older() {
    let mut trace = traces::standard().remove(1);
    trace.demand.truncate(24 * 60);
    let steps = replay::steps(binary(), &trace, Limit::FourPerDay).unwrap();
    for (minute, size) in steps.iter().rev() {
        trace.demand.truncate(minute - 1);
        assert_eq!(
            replay::steps(binary(), &trace, Limit::FourPerDay).unwrap().last_key_value(),
            Some((minute, size))
        );
    }
    assert!(steps.len() > 2);
}

/// Returns a trace of three days, from the GiB at each minute.
fn trace(size_gib: u32, used: impl Fn(u32) -> f64) -> Trace {
    Trace { name: "", size_gib, demand: (0..3 * 24 * 60).map(used).collect() }
}

/// How far a load that begins at `start` and takes `minutes` has come, from 0 to 1.
fn progress(minute: u32, start: u32, minutes: u32) -> f64 {
    f64::from(minute.clamp(start, start + minutes) - start) / f64::from(minutes)
}

fn sizes(trace: &Trace) -> Vec<f64> {
    replay::steps(binary(), trace, Limit::FourPerDay).unwrap().into_values().collect()
}

#[test]
fn a_preallocated_file_is_not_taken_for_a_rate_even_if_samples_are_missed() {
    for is_missed in
        [|_| false, |minute| (115..125).contains(&minute), |minute: u32| !minute.is_multiple_of(5)]
    {
        let used = |minute, to_gib| (if minute < 120 { 50.0 } else { to_gib }) + f64::from(minute) / 10_000.0;
        let jump = |to_gib| {
            sizes(&trace(100, |minute| if is_missed(minute) { f64::NAN } else { used(minute, to_gib) }))
        };
        assert_eq!((jump(88.0), jump(95.0)), (vec![], vec![116.0]));
    }
}

#[test]
fn an_import_that_has_ended_is_not_expected_again() {
    let loaded = |minute: u32| 10.0 + f64::from(minute.clamp(600, 720) - 600) * 400.0 / 120.0;
    let later = |minute| loaded(minute) + if minute < 900 { 0.0 } else { 45.0 };
    assert!(matches!(sizes(&trace(500, later))[..], [size] if size < 700.0));
}

#[test]
fn what_is_freed_again_buys_nothing_unless_it_nearly_fills_the_volume() {
    for phase in [0, 300, 660, 1020] {
        let scratch =
            |minute| Some((minute + phase) % 1440).filter(|it| *it < 720).map_or(0, |it: u32| it.min(120));
        assert_eq!(sizes(&trace(500, |minute| 200.0 + f64::from(scratch(minute)) * 200.0 / 120.0)), [0.0; 0]);
        let angle = |minute| f64::from(minute + phase) / 1440.0 * std::f64::consts::TAU;
        assert_eq!(sizes(&trace(500, |minute| 300.0 + 100.0 * angle(minute).sin())), [0.0; 0]);
    }
    let spill =
        |minute| 1793.0 + if (600..610).contains(&minute) { f64::from(minute - 600) * 15.0 } else { 0.0 };
    assert!(matches!(sizes(&trace(2048, spill))[..], [size] if size <= 2.0 * 2048.0));
}

#[test]
fn a_volume_that_keeps_filling_up_does_not_spend_the_days_changes_on_small_steps() {
    let burst = trace(20, |minute| 12.0 + f64::from(minute.clamp(600, 660) - 600) * 200.0 / 60.0);
    // A trickle goes on after one file has filled the volume.
    let filled_once =
        trace(100, |minute| (if minute < 60 { 5.0 } else { 100.0 }) + f64::from(minute) / 1000.0);
    assert_eq!(sizes(&filled_once), [150.0]);
    for trace in [burst, trace(10, |minute| 10.0 + f64::from(minute))] {
        let minutes = replay::score(binary(), &trace, Limit::FourPerDay).unwrap().full_minutes;
        assert!(minutes < 60, "full for {minutes} minutes");
    }
}

#[test]
fn a_spill_buys_no_more_because_a_routine_step_came_before_it() {
    let spill =
        |minute| 905.0 + if (345..353).contains(&minute) { f64::from(minute - 345) * 30.0 } else { 0.0 };
    let steps = sizes(&trace(1000, spill));
    assert!(matches!(steps[..], [routine, urgent] if urgent <= 2.0 * routine), "{steps:?}");
}

#[test]
fn room_is_made_for_an_import_that_comes_every_hour_and_is_over_in_two_minutes() {
    for (used, gib) in [(42.0, 15.0), (44.0, 15.0), (26.0, 25.0), (40.0, 25.0)] {
        let imports = |minute: u32| f64::from(minute / 60) + progress(minute % 60, 20, 2);
        let hourly = trace(100, |minute| used + gib * imports(minute));
        assert_eq!(
            replay::score(binary(), &hourly, Limit::FourPerDay).unwrap().full_minutes,
            0,
            "{used}, {gib}"
        );
    }
}

#[test]
fn the_days_last_step_lasts_until_the_next_even_if_the_surge_is_young() {
    let small = |minute| 18.5 + 4.0 * progress(minute, 100, 1) + 22.5 * progress(minute, 200, 1);
    let ingest = trace(20, |minute| small(minute) + 1800.0 * progress(minute, 300, 900));
    assert_eq!(replay::score(binary(), &ingest, Limit::FourPerDay).unwrap().full_minutes, 0);
}

#[test]
fn a_first_load_that_pauses_is_not_taken_for_imports_that_recur() {
    let restore = trace(500, |minute| 180.0 * (progress(minute, 0, 40) + progress(minute, 50, 40)));
    assert_eq!(sizes(&restore), [0.0; 0]);
    let files = sizes(&trace(100, |minute| 5.0 + 35.0 * (progress(minute, 30, 1) + progress(minute, 70, 1))));
    assert!(files.iter().all(|size| *size <= 200.0), "{files:?}");
}
