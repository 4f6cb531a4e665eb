//! Boolean flags as Go programs take them: bare, `=true` or `=false`.

use clap::{Arg, ArgAction, builder::BoolishValueParser};

/// Lets a flag be declared with `#[arg(long, switch = true)]`.
pub trait Switch {
    fn switch(self, bare_value: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, bare_value: bool) -> Self {
        self.action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .required(false)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .default_value((!bare_value).to_string())
            .default_missing_value(bare_value.to_string())
            .hide_default_value(true)
            .hide_possible_values(true)
    }
}
