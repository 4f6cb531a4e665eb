//! Flags for reaching EC2, which the controller and the operator's commands share.

use std::time::Duration;

use clap::Args;

use super::{orchestrator::zone_of_own_node, switch::Switch};
use crate::{
    ec2::{self, Ec2},
    model::Zone,
};

#[derive(Args, Debug)]
#[command(next_help_heading = "EC2")]
pub struct AwsArgs {
    /// How far EC2's reads may be behind its writes
    #[arg(long, default_value = "10s", value_parser = duration, value_name = "DURATION")]
    pub max_read_lag: Duration,

    /// Describe calls a second, for all operations together
    #[arg(long, default_value_t = 5.0, value_parser = rate, value_name = "RATE")]
    describe_rate: f64,

    /// The account's limits on mutating calls, as a multiple of AWS's defaults
    #[arg(long, default_value_t = 1.0, value_parser = rate, value_name = "FACTOR")]
    write_rate_scale: f64,

    /// Text to add to the User-Agent of calls to AWS
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    user_agent_extra: String,

    /// Log every call to EC2, without its content
    #[arg(long, switch = true)]
    aws_sdk_debug_log: bool,
}

impl AwsArgs {
    pub async fn connect(&self) -> anyhow::Result<Ec2> {
        self.connect_near(zone_of_own_node(None)).await
    }

    /// `own_zone` gives the region if nothing else does.
    pub async fn connect_near(&self, own_zone: impl Future<Output = Option<Zone>>) -> anyhow::Result<Ec2> {
        let config = ec2::load_config(&self.user_agent_extra, own_zone).await?;
        let options = ec2::Options {
            max_read_lag: self.max_read_lag,
            describe_rate: self.describe_rate,
            write_rate_scale: self.write_rate_scale,
            endpoint: std::env::var("AWS_EC2_ENDPOINT").ok().filter(|endpoint| !endpoint.is_empty()),
            log_calls: self.aws_sdk_debug_log,
            seed: getrandom::u64()?,
            epoch: None,
        };
        Ok(Ec2::new(&config, options))
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= Duration::from_secs(365 * 86_400) => Ok(duration),
        Ok(_) => Err("that is more than a year".to_owned()),
        Err(error) => Err(format!("{error}; write it like 500ms, 10s or 1h30m")),
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok();
    number.filter(|number| (0.01..=10_000.0).contains(number)).ok_or("it must be a number from 0.01 to 10000")
}
