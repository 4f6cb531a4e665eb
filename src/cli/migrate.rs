//! `zonal-csi migrate`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, Command, builder::styling::Style};
use serde_json::Value;

use super::{
    driver_line,
    input::read_text,
    orchestrator::{Choice, OrchestratorArgs},
    pasting::Pasting,
    progress,
    report::{self, OutputArgs, Page},
    target::namespace,
};
use crate::{
    diagnosis::{
        Fix, has_problem,
        migration::{self, FlagCheck, Migration, kubernetes::Target, nomad::TaskChange},
    },
    model::shell_word,
    orchestrator::{kubernetes, nomad},
};

#[derive(Args, Debug)]
#[command(
    after_help = "Exits with 0 if zonal-csi can take over, and 3 if something is not supported. It changes nothing."
)]
pub struct MigrateArgs {
    /// Read these Helm values of aws-ebs-csi-driver and not the cluster, or - for standard input; repeat it for more
    #[arg(long, short = 'f', value_name = "FILE")]
    values: Vec<PathBuf>,

    /// Read this Nomad job of aws-ebs-csi-driver and not the cluster, or - for standard input; repeat it for more
    #[arg(long, conflicts_with_all = ["values", "only_values", "chart"], value_name = "FILE")]
    job: Vec<PathBuf>,

    /// With --values, the namespace that aws-ebs-csi-driver is installed in [default: kube-system]
    #[arg(long, short, requires = "values", value_parser = namespace, value_name = "NAMESPACE")]
    namespace: Option<String>,

    /// The image of zonal-csi that you have pushed
    #[arg(long, value_name = "REPOSITORY[:TAG]")]
    image: Option<String>,

    /// The chart that the steps install
    #[arg(long, default_value = "deploy/chart", value_name = "CHART")]
    chart: String,

    /// Print only the values for our chart, as YAML
    #[arg(long, conflicts_with = "output")]
    only_values: bool,

    #[command(flatten)]
    cluster: OrchestratorArgs,

    #[command(flatten)]
    output: OutputArgs,
}

/// `cli` is the whole command line, whose modes the old driver's flags are tried on.
pub async fn run(args: MigrateArgs, cli: Command) -> anyhow::Result<ExitCode> {
    let check = |words: &[String]| {
        let line = ["zonal-csi"].into_iter().chain(words.iter().map(String::as_str)).map(Into::into);
        let parsed = cli.clone().try_get_matches_from(driver_line::normalized(&cli, line.collect()));
        let first_line =
            |error: clap::Error| error.to_string().lines().next().unwrap_or_default().replace("error: ", "");
        parsed.map(drop).map_err(first_line)
    };
    let mut migration = args.work_out(&check).await?;
    if args.only_values {
        let values = migration.values.context("--only-values is for Kubernetes, and this is Nomad")?;
        for finding in migration.findings.iter().filter(|it| has_problem(std::slice::from_ref(it))) {
            progress::tell(format_args!("zonal-csi: {}", finding.summary));
        }
        report::print(serde_saphyr::to_string(&values)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    migration.values.iter_mut().for_each(hide_secrets);
    migration.findings.sort_by_key(|finding| finding.severity);
    for command in
        migration.steps.iter_mut().chain(&mut migration.steps_back).filter_map(|it| it.command.as_mut())
    {
        *command =
            Pasting::with_kubeconfig(&Pasting::prefixed(command, None), args.cluster.kubeconfig.as_deref());
    }
    let yaml = migration.values.as_ref().map(serde_saphyr::to_string).transpose()?;
    args.output.finish(&migration, |page| print(page, &migration, yaml), has_problem(&migration.findings))
}

impl MigrateArgs {
    async fn work_out(&self, check: FlagCheck<'_>) -> anyhow::Result<Migration> {
        let image = self.image.as_deref().map(str::trim).filter(|image| !image.is_empty());
        let target = Target { image, chart: &self.chart, values_command: self.values_command(image), check };
        if !self.values.is_empty() {
            let read = |path: &PathBuf| {
                read_values(path).with_context(|| format!("cannot use --values {}", path.display()))
            };
            let files = self.values.iter().map(read).collect::<Result<_, _>>()?;
            return Ok(target.migrate_values(files, self.namespace.as_deref().unwrap_or("kube-system"))?);
        }
        if !self.job.is_empty() {
            let mut tasks = Vec::new();
            for path in &self.job {
                let read = read_text(path).and_then(|text| Ok(nomad::incumbent::tasks_in_file(&text)?));
                tasks.extend(read.with_context(|| format!("cannot use --job {}", path.display()))?);
            }
            return Ok(migration::nomad::migrate(&tasks, None, image, check));
        }
        match self.cluster.choice() {
            Choice::Kubernetes => {
                let client = kubernetes::client(self.cluster.kubeconfig.as_deref()).await?;
                Ok(target.migrate_cluster(&kubernetes::incumbent::read(&client).await?)?)
            }
            Choice::Nomad => {
                let nomad = nomad::Nomad::from_env()?;
                let (tasks, volumes) = (nomad.incumbent_tasks().await?, nomad.incumbent_volumes().await?);
                Ok(migration::nomad::migrate(&tasks, Some(&volumes), image, check))
            }
            Choice::None => {
                bail!("there is nothing to read; set KUBECONFIG or NOMAD_ADDR, or pass --values or --job")
            }
        }
    }

    fn values_command(&self, image: Option<&str>) -> Option<String> {
        let mut command = "zonal-csi migrate --only-values".to_owned();
        if self.values.is_empty() {
            command += " --orchestrator kubernetes";
        }
        for path in &self.values {
            command += &format!(" --values {}", shell_word(path.to_str().filter(|_| path.is_file())?));
        }
        command.extend(image.map(|image| format!(" --image {}", shell_word(image))));
        Some(command)
    }
}

fn read_values(path: &Path) -> anyhow::Result<Value> {
    let text = read_text(path)?;
    // `helm get values` prints this line first.
    let text = text.strip_prefix("USER-SUPPLIED VALUES:").unwrap_or(&text);
    // The parser's own message would quote the lines around the mistake, which may hold a secret.
    let values: Option<Value> = serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|it| format!(" at line {}, column {}", it.line(), it.column()));
        anyhow::anyhow!(
            "it is not valid YAML{}; check the indentation, that no key is repeated, and that it has only one document",
            place.unwrap_or_default()
        )
    })?;
    let values = values.unwrap_or_else(|| Value::Object(Default::default()));
    ensure!(values.is_object() && values.get("kind").is_none(), "it does not hold Helm values");
    Ok(values)
}

/// People paste reports into tickets. `--only-values` leaves everything as it is.
fn hide_secrets(value: &mut Value) {
    let is_secret =
        |name: &str| ["SECRET", "TOKEN", "PASSWORD"].iter().any(|word| name.to_uppercase().contains(word));
    if value["name"].as_str().is_some_and(is_secret)
        && let Some(secret) = value.get_mut("value")
    {
        *secret = "(hidden)".into();
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(hide_secrets),
        Value::Array(items) => items.iter_mut().for_each(hide_secrets),
        Value::String(url) => {
            if let Some(((scheme, _), host)) =
                url.rsplit_once('@').and_then(|(start, host)| Some((start.split_once("://")?, host)))
            {
                *url = format!("{scheme}://(hidden)@{host}");
            }
        }
        _ => {}
    }
}

fn print(page: &mut Page, migration: &Migration, yaml: Option<String>) {
    let heading = |page: &mut Page, text: &str| page.line(&page.paint(Style::new().bold(), text));
    let block = |page: &mut Page, text: &str| {
        text.lines().chain([""]).for_each(|line| page.line(&page.paint(Style::new(), &format!("  {line}"))));
    };
    if let Some(yaml) = yaml {
        heading(page, "Values for the chart of zonal-csi");
        block(page, &yaml);
    }
    for TaskChange { job, task, user, image, args } in &migration.tasks {
        heading(page, &format!("Changes to task {task} of job {job}, whose other settings stay"));
        let image = image.as_deref().map(|it| format!("  image = {}\n", Value::from(it))).unwrap_or_default();
        let args = Value::from(&args[..]);
        block(page, &format!("user = \"{user}\"\nconfig {{\n{image}  args  = {args}\n}}"));
    }
    heading(page, "What would differ");
    migration.findings.iter().for_each(|finding| page.finding(&format!("{:13}", finding.code), finding));
    for (title, steps) in [("The steps", &migration.steps), ("The steps back", &migration.steps_back)] {
        page.line("");
        heading(page, title);
        for (number, Fix { advice, command }) in (1..).zip(steps) {
            page.paragraph(format!("{number}. "), "   ", advice);
            for line in command.iter().flat_map(|command| command.lines()) {
                page.line(&page.paint(Style::new(), &format!("     {line}")));
            }
        }
    }
}
