//! Cuts the shipped IAM policy down to the features that somebody uses.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Action, Feature, KEY_PERMISSIONS};
use crate::model::{Error, Result};

const FOR_EVERY_FEATURE: &str = include_str!("../../deploy/iam-policy.json");

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Policy {
    version: String,
    statement: Vec<Statement>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    sid: String,
    effect: String,
    action: Vec<String>,
    resource: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

impl Policy {
    /// `keys` are the ARNs of the KMS keys that volumes are encrypted with.
    pub fn least(features: &[Feature], keys: &[String]) -> Result<Self> {
        let mut policy: Self =
            serde_json::from_str(FOR_EVERY_FEATURE).map_err(|error| Error::internal(error.to_string()))?;
        let is_needed = |name: &str| {
            Action::named(name.trim_start_matches("ec2:")).is_some_and(|action| action.serves(features))
        };
        for statement in &mut policy.statement {
            let creations =
                statement.condition.as_mut().and_then(|it| it.pointer_mut("/StringEquals/ec2:CreateAction"));
            match creations.and_then(Value::as_array_mut) {
                // Tagging at creation is part of the action that creates.
                Some(creations) => creations.retain(|name| name.as_str().is_some_and(is_needed)),
                None => statement.action.retain(|name| is_needed(name)),
            }
        }
        let has_snapshots = is_needed("DescribeSnapshots");
        policy.statement.retain(|statement| {
            let is_on_snapshots = statement.resource.as_str().is_some_and(|it| it.ends_with(":snapshot/*"));
            !statement.action.is_empty() && (has_snapshots || !is_on_snapshots)
        });
        if !keys.is_empty() {
            policy.statement.extend(for_keys(keys));
        }
        Ok(policy)
    }
}

fn for_keys(keys: &[String]) -> [Statement; 2] {
    let actions = KEY_PERMISSIONS.split(", ").map(str::to_owned);
    let (grants, uses) = actions.partition(|action| action == "kms:CreateGrant");
    let allow = |sid: &str, action, condition| Statement {
        sid: sid.to_owned(),
        effect: "Allow".to_owned(),
        resource: json!(keys),
        action,
        condition,
    };
    let only_for_aws = json!({"Bool": {"kms:GrantIsForAWSResource": "true"}});
    [allow("UseTheKeys", uses, None), allow("LetEc2UseTheKeys", grants, Some(only_for_aws))]
}
