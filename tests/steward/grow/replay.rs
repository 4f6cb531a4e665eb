//! `zonal-csi grow --replay` reads files as they are really exported.

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use jiff::Timestamp;
use serde_json::Value;

const START: i64 = 1_800_000_000;
const FLAGS: &str = "--size 100Gi --limit 16Ti";

fn replay(file: impl AsRef<[u8]>, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zonal-csi"));
    command.env_clear().args(["grow", "--replay", "-"]).args(flags.split(' '));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses its flags reads nothing.
    drop(child.stdin.take().unwrap().write_all(file.as_ref()));
    child.wait_with_output().unwrap()
}

fn steps(file: &str) -> Value {
    let output = replay(file, &format!("{FLAGS} --output json"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["steps"].take()
}

/// A day of 12 GB an hour, with a row every five minutes.
fn file(header: &str, row: impl Fn(i64, u64) -> String) -> String {
    let rows = (0..288).map(|n| row(START + 300 * n, (50 + n.unsigned_abs()) * 1_000_000_000));
    format!("{header}{}", rows.collect::<String>())
}

fn clean() -> String {
    file("time,used_bytes\n", |time, used| format!("{time},{used}\n"))
}

#[test]
fn an_export_gives_the_same_steps_as_a_clean_file() {
    let expected = steps(&clean());
    assert!(
        expected.as_array().unwrap().len() > 1 && expected[0]["time"].as_i64() > Some(START),
        "{expected}"
    );
    let at = |time| Timestamp::from_second(time).unwrap();
    let gb = |used: u64| used / 1_000_000_000;
    let reversed = format!(
        "time,used_bytes\n{}",
        clean().lines().skip(1).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join("\n")
    );
    for text in [
        file("\u{feff}\"Time\",\"used_bytes\"\r\n", |time, used| format!("{time}000,\"{used}\"\r\n")),
        file("\u{feff}sep=,\r\nTime,Used Bytes\r\n", |time, used| {
            format!("{},{} GB\r\n", at(time).strftime("%F %T"), gb(used))
        }),
        file("\n job , used_bytes , time\n", |time, used| format!("\"a,b\", {used}.0 , {}\n\n", at(time))),
        file("time,used_bytes\r", |time, used| {
            format!("{},{used:e}\r", at(time + 7200).strftime("%FT%T.000+02:00"))
        }),
        file("time;used_bytes;\n", |time, used| format!("{time};{},0E+09;\n;;\n", gb(used))),
        file("time;used_bytes\n", |time, used| format!("{time},250;{}.000.000.000\n", gb(used))),
        file("time,used_bytes\n", |time, used| {
            format!("{time},\"{},000,000,000\"\n{time},\"{},000,000,000.00\"\n", gb(used), gb(used))
        }),
        file("time\tused_bytes\n", |time, used| {
            format!("{time}.5\t{used}\n{}\tNaN\n{}\t\n", time + 60, time + 120)
        }),
        file("Disk usage, over time\n\ntime;used_bytes\n", |time, used| {
            format!("{} UTC;{}.000.000.000,00\n", at(time).strftime("%F %-H:%M"), gb(used))
        }),
        file("time,used_bytes\n", |time, used| format!("{time},\"{},000,000,000.000\"\n", gb(used))),
        file("time;used_bytes\n", |time, used| format!("{time};{}.000,000 MB\n", gb(used))),
        file("time;used_bytes\n", |time, used| format!("{time};{} 000 000 000,000\n", gb(used))),
        reversed,
    ] {
        assert_eq!(steps(&text), expected, "{:?}", &text[..100]);
    }
}

#[test]
fn a_file_or_a_flag_that_cannot_be_used_gets_a_message_that_names_the_cause() {
    let utf16: Vec<u8> = "\u{feff}time,used_bytes\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&[u8], &str); 12] = [
        (b"", "it is empty"),
        (b"time,used_bytes\n", "at least two rows"),
        (b"1800000000,5\n1800000060,6\n", "has no time among"),
        (b"Time,kubelet_volume_stats_used_bytes\n", "has no used_bytes among"),
        (b"time,used_bytes,used_bytes\n", "more than one column"),
        (b"time,used_bytes\n1,5\n01/02/2027 10:00,6\n", "line 3: the time"),
        (b"time,used_bytes\n1,5\n61,-6\n", "line 3: the used_bytes"),
        (b"time,used_bytes\n1,5\n61,45%\n", "line 3: the used_bytes"),
        (b"time,used_bytes\n1,53,687,091,200\n", "line 2 has more fields"),
        (b"time,used_bytes\n1.8E+09,5\n1.8E+09,6\n", "not rounded"),
        (b"time,used_bytes\n46388.5,0 B\n46389.5,6\n", "day numbers"),
        (&utf16, "UTF-8"),
    ];
    let clean = clean();
    let flags = [("--size 100 --limit 1Ti", "with a unit"), ("--size 2Ti --limit 1Ti", "less than --size")];
    let cases = files.map(|(file, words)| (file, FLAGS, words)).into_iter();
    for (file, flags, words) in cases.chain(flags.map(|(flags, words)| (clean.as_bytes(), flags, words))) {
        let output = replay(file, flags);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(1 | 2)) && said.contains(words) && output.stdout.is_empty(),
            "{words}: {said}"
        );
    }
}

#[test]
fn the_text_draws_the_history_and_says_when_the_limit_left_the_volume_full() {
    let text = |flags| String::from_utf8(replay(clean(), flags).stdout).unwrap();
    let (roomy, tight) = (text(FLAGS), text("--size 100Gi --limit 200Gi"));
    assert!(roomy.contains("never have been full") && roomy.matches('▒').count() == 1, "{roomy}");
    assert!(roomy.matches('█').count() > 100 && roomy.matches('░').count() > 50, "{roomy}");
    assert!(tight.contains("which is the limit. It would have been full for 10 hours"), "{tight}");
    assert!(tight.matches('▒').count() > 20, "{tight}");
}

#[test]
fn a_volume_that_overflows_in_the_last_row_counts_as_full() {
    let file = format!("time,used_bytes\n{START},10GiB\n{},150GiB\n", START + 86_400);
    let text = String::from_utf8(replay(file, FLAGS).stdout).unwrap().replace('\n', " ");
    assert!(text.contains("It would have been full at the last row"), "{text}");
}

#[test]
fn a_history_in_gibibytes_without_a_unit_gets_a_hint() {
    let in_gib = file("time,used_bytes\n", |time, used| format!("{time},{}\n", used >> 30));
    let has_hint = |file| String::from_utf8(replay(file, FLAGS).stdout).unwrap().contains("counts as bytes");
    assert_eq!([in_gib, clean()].map(has_hint), [true, false]);
}
