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

#[test]
fn a_preallocated_file_is_not_taken_for_a_rate() {
    let steps = |to_gib| {
        let demand = (0..240).map(|minute| if minute < 120 { 50.0 } else { to_gib }).collect();
        Vec::from_iter(
            replay::steps(binary(), &Trace { name: "", size_gib: 100, demand }, Limit::FourPerDay)
                .unwrap()
                .into_values(),
        )
    };
    assert_eq!((steps(88.0), steps(95.0)), (vec![], vec![116.0]));
}
