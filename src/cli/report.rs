//! How the operator's commands print and exit.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::{
    Args, ValueEnum,
    builder::styling::{AnsiColor, Style},
};
use serde::Serialize;

use crate::diagnosis::{Finding, Severity};

/// The exit code when there is a problem to report. 1 means that the command itself failed, and 2 that the
/// command line was wrong.
const NEEDS_ATTENTION: u8 = 3;
const WIDEST: usize = 100;

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Args, Debug)]
pub struct OutputArgs {
    /// How to print the result
    #[arg(long, short, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

impl OutputArgs {
    pub fn is_json(&self) -> bool {
        matches!(self.output, Format::Json)
    }

    pub fn finish(
        &self,
        result: &impl Serialize,
        as_text: impl FnOnce(&mut Page),
        needs_attention: bool,
    ) -> anyhow::Result<ExitCode> {
        let text = match self.output {
            Format::Json => serde_json::to_string_pretty(result)? + "\n",
            Format::Text => {
                let mut page = Page::for_stdout();
                as_text(&mut page);
                page.text
            }
        };
        print(text)?;
        Ok(if needs_attention { NEEDS_ATTENTION.into() } else { ExitCode::SUCCESS })
    }
}

/// Writes to standard output. A reader such as `head` may close the pipe early.
pub(super) fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Text for people. Only a terminal gets colour and wrapped lines.
pub struct Page {
    text: String,
    has_colour: bool,
    width: usize,
}

impl Page {
    /// Returns what `print` writes, without colour or wrapped lines.
    pub fn plain(print: impl FnOnce(&mut Self)) -> String {
        let mut page = Self { text: String::new(), has_colour: false, width: usize::MAX };
        print(&mut page);
        page.text
    }

    fn for_stdout() -> Self {
        let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|name| name == "dumb");
        let columns = comfy_table::Table::new().width().filter(|columns| *columns > 0);
        Self {
            text: String::new(),
            has_colour: io::stdout().is_terminal() && !is_plain,
            width: columns.map_or(usize::MAX, |columns| WIDEST.min(columns.into())),
        }
    }

    /// Returns `None` unless this is for a terminal.
    pub fn width(&self) -> Option<usize> {
        Some(self.width).filter(|width| *width < usize::MAX)
    }

    /// Tags and names come from outside, so their control characters are escaped before they reach a
    /// terminal.
    pub fn paint(&self, style: Style, text: &str) -> String {
        let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        let text: String = text.chars().map(escape).collect();
        if self.has_colour { format!("{style}{text}{style:#}") } else { text }
    }

    pub fn line(&mut self, painted: &str) {
        self.text.push_str(painted.trim_end());
        self.text.push('\n');
    }

    /// Commands are never wrapped, so that they can be copied.
    pub fn finding(&mut self, label: &str, finding: &Finding) {
        let (colour, word) = match finding.severity {
            Severity::Problem => (AnsiColor::Red, "problem"),
            Severity::Warning => (AnsiColor::Yellow, "warning"),
            Severity::Ok => (AnsiColor::Green, "ok"),
        };
        let margin = format!("{word:9}");
        let indent = " ".repeat(margin.len() + label.len());
        self.paragraph(self.paint(colour.on_default().bold(), &margin) + label, &indent, &finding.summary);
        for fix in &finding.fixes {
            self.paragraph(indent.clone(), &indent, &fix.advice);
            if let Some(command) = &fix.command {
                self.line(&format!("{indent}  {}", self.paint(AnsiColor::Cyan.on_default(), command)));
            }
        }
    }

    /// `first` begins the first line, and is as wide as `indent`.
    pub fn paragraph(&mut self, first: String, indent: &str, text: &str) {
        let (mut line, mut column) = (first, indent.len());
        for word in self.paint(Style::new(), text).split(' ') {
            let length = word.chars().count();
            if column > indent.len() && column + length > self.width {
                self.line(&std::mem::replace(&mut line, indent.to_owned()));
                column = indent.len();
            }
            line.extend([word, " "]);
            column += length + 1;
        }
        self.line(&line);
    }
}
