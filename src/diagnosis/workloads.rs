//! Explains workloads by their claims, and a claim by the workloads that wait for it.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{
    Finding, Severity, advice,
    explanation::{self, Explanation, examine_claim},
    has_problem, rules,
};
use crate::{
    ec2::Ec2,
    model::{Kind, Result, Volume, VolumeId},
    orchestrator::{
        inspection::{Absence, ClaimFacts, Inspector, Owner, Phase, WorkloadFacts},
        usage::ClaimName,
    },
};

#[derive(Serialize)]
pub(crate) struct Report {
    /// Those that are not running are first.
    pub workloads: Vec<WorkloadExplanation>,
}

#[derive(Serialize)]
pub(crate) struct WorkloadExplanation {
    pub namespace: String,
    pub workload: String,
    pub node: Option<String>,
    pub is_running: bool,
    /// What concerns the workload itself, or several of its volumes.
    pub findings: Vec<Finding>,
    pub volumes: Vec<Explanation>,
}

pub(crate) struct Examiner<'a, I> {
    pub ec2: &'a Ec2,
    pub cluster: &'a I,
}

struct Examined {
    facts: ClaimFacts,
    volume: Option<Volume>,
    explanation: Explanation,
}

impl Report {
    pub fn findings(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.workloads.iter_mut().flat_map(|workload| {
            workload
                .findings
                .iter_mut()
                .chain(workload.volumes.iter_mut().flat_map(|volume| &mut volume.findings))
        })
    }
}

impl<I: Inspector> Examiner<'_, I> {
    /// One pod, or one job.
    pub async fn named(&self, namespace: Option<&str>, name: &str) -> Result<Report> {
        let mut workloads = self.explain_all(&self.cluster.workloads(namespace, name).await?).await?;
        workloads.sort_by_key(|workload| workload.is_running);
        Ok(Report { workloads })
    }

    pub async fn stuck(&self, namespace: Option<&str>) -> Result<Report> {
        let mut workloads = self.explain_all(&self.cluster.stuck(namespace).await?).await?;
        let may_concern_ebs =
            |finding: &Finding| matches!(finding, Finding { code: "no-claim" | "not-checked", .. });
        workloads
            .retain(|workload| !workload.volumes.is_empty() || workload.findings.iter().any(may_concern_ebs));
        Ok(Report { workloads })
    }

    /// A PersistentVolume can name a claim that it is only reserved for, which is passed over.
    pub async fn volume(&self, id: &VolumeId, claims: &[ClaimName]) -> Result<Explanation> {
        for claim in claims {
            match self.cluster.claim(claim).await {
                Ok(facts) if facts.usage.volume.as_ref() == Some(id) => return self.with_users(facts).await,
                Err(error) if error.kind != Kind::NotFound => return Err(error),
                _ => {}
            }
        }
        explanation::of_volume(self.ec2, id, None).await
    }

    pub async fn claim(&self, claim: &ClaimName) -> Result<Explanation> {
        match self.cluster.claim(claim).await {
            Err(error) if error.kind == Kind::NotFound => {
                let Absence::Moving { driver, is_restore } = self.cluster.absence(claim).await else {
                    return Err(error);
                };
                let findings = vec![rules::moves::missing(claim, &driver, is_restore)];
                Ok(Explanation { claim: Some(claim.to_string()), findings, ..Default::default() })
            }
            facts => self.with_users(facts?).await,
        }
    }

    async fn with_users(&self, mut facts: ClaimFacts) -> Result<Explanation> {
        let users = self.cluster.users(&facts.usage.claim).await;
        let may_be_stuck =
            users.is_err() && !facts.usage.workloads.iter().any(|workload| workload.has_started);
        let mut stuck = users.map_err(|error| facts.unread.push(error)).unwrap_or_default();
        stuck.retain(WorkloadFacts::is_stuck);
        let waiter = stuck.iter().find(|workload| workload.node.is_none());
        let (explanation, volume) = examine_claim(self.ec2, &facts, waiter).await?;
        let own = Examined { facts, volume, explanation };
        let mut explanation = own.explanation.clone();
        for workload in &stuck {
            let explained = self.explain(workload, Some(&own)).await?;
            let troubled = explained
                .volumes
                .iter()
                .filter(|it| it.claim != explanation.claim && has_problem(&it.findings));
            for other in troubled.filter_map(|other| other.claim.as_ref()) {
                let summary = format!("The {} has a problem with its other volume, {other}.", workload.name);
                let finding = Finding::problem("other-volume", summary);
                explanation
                    .findings
                    .push(finding.fix("See what that is:", advice::explain_workload(&workload.owner)));
            }
            explanation.findings.extend(explained.findings);
        }
        if may_be_stuck || !stuck.is_empty() {
            explanation.findings.retain(|finding| finding.severity != Severity::Ok);
        }
        explanation.findings.sort_by_key(|finding| finding.severity);
        Ok(explanation)
    }

    async fn explain_all(&self, workloads: &[WorkloadFacts]) -> Result<Vec<WorkloadExplanation>> {
        stream::iter(workloads).map(|workload| self.explain(workload, None)).buffered(16).try_collect().await
    }

    /// `known` is one of the workload's claims, if it has been examined already.
    async fn explain(
        &self,
        workload: &WorkloadFacts,
        known: Option<&Examined>,
    ) -> Result<WorkloadExplanation> {
        let is_running = workload.phase == Phase::Running;
        let (mut examined, mut absent, mut unread) = (Vec::new(), Vec::new(), workload.unread.clone());
        for claim in
            workload.claims.iter().filter(|claim| known.is_none_or(|it| it.facts.usage.claim != **claim))
        {
            let outcome = match self.cluster.claim(claim).await {
                Err(error) if error.kind == Kind::NotFound => {
                    absent.push((claim.clone(), self.cluster.absence(claim).await));
                    continue;
                }
                // It is not on EBS.
                Err(error) if error.kind == Kind::InvalidArgument => continue,
                Err(error) => Err(error),
                Ok(facts) => (examine_claim(self.ec2, &facts, Some(workload)).await)
                    .map(|(explanation, volume)| Examined { facts, volume, explanation }),
            };
            match outcome {
                Ok(claim) => examined.push(claim),
                // Only a workload that is not running has a verdict without its volumes.
                Err(error) if is_running => return Err(error),
                Err(error) => unread.push(error.context(claim)),
            }
        }
        let all = || known.into_iter().chain(&examined);
        let mut unread: Vec<_> = unread.iter().map(rules::not_checked).collect();
        let case = rules::workload::Case {
            workload,
            volumes: all().filter_map(|claim| Some((&claim.facts, claim.volume.as_ref()?))).collect(),
            absent: &absent,
            found: all().flat_map(|claim| &claim.explanation.findings).chain(&unread).cloned().collect(),
        };
        let mut findings = case.findings();
        findings.append(&mut unread);
        findings.sort_by_key(|finding| finding.severity);
        let mut volumes: Vec<_> = all().map(|claim| claim.explanation.clone()).collect();
        for volume in &mut volumes {
            volume.findings.retain(|finding| is_running || finding.severity != Severity::Ok);
        }
        let (Owner::Pod { namespace, .. } | Owner::Job { namespace, .. }) = &workload.owner;
        Ok(WorkloadExplanation {
            namespace: namespace.clone(),
            workload: workload.name.clone(),
            node: workload.node.clone(),
            is_running,
            findings,
            volumes,
        })
    }
}
