//! `zonal-csi iam-policy`.

use clap::{Args, builder::PossibleValuesParser};

use crate::ec2::{Feature, Policy};

const EVERY_FEATURE: &str = "all";

#[derive(Args, Debug)]
pub struct IamPolicyArgs {
    /// The features to allow. Creating, attaching, detaching and deleting volumes, and fencing, are always allowed
    #[arg(value_parser = names(), value_delimiter = ',', ignore_case = true, value_name = "FEATURE")]
    features: Vec<String>,

    /// The ARN of a customer-managed KMS key that volumes are encrypted with; repeat it for more
    #[arg(long, value_parser = key_arn, value_name = "ARN")]
    kms_key: Vec<String>,
}

pub fn run(args: IamPolicyArgs) -> anyhow::Result<()> {
    let is_named = |name| args.features.iter().any(|given| given.eq_ignore_ascii_case(name));
    let features = Feature::ALL.into_iter().filter(|it| is_named(EVERY_FEATURE) || is_named(it.name()));
    let policy = Policy::least(&Vec::from_iter(features), &args.kms_key)?;
    Ok(super::report::print(serde_json::to_string_pretty(&policy)? + "\n")?)
}

fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(Feature::ALL.map(Feature::name).into_iter().chain([EVERY_FEATURE]))
}

/// IAM matches no alias and no bare id against a key.
fn key_arn(text: &str) -> Result<String, &'static str> {
    match text.trim().split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "kms", _, _, key] if key.strip_prefix("key/").is_some_and(|id| !id.is_empty()) => {
            Ok(text.trim().to_owned())
        }
        _ => Err(
            "a policy needs the key's own ARN, such as arn:aws:kms:us-east-1:111122223333:key/ID, and not an alias or an id",
        ),
    }
}
