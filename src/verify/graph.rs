//! The effect graph with its verdicts, as a Mermaid flowchart.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::{Finding, Report, Verdict};
use crate::config::model::{Action, Model, Operation};

pub fn mermaid(model: &Model, report: &Report) -> String {
    let mut findings = HashMap::<&str, Vec<&Finding>>::new();
    report.requirements.iter().for_each(|it| findings.entry(&it.operation).or_default().push(it));

    let mut lines = vec!["flowchart LR".to_owned()];
    let mut operations = model.operations.iter().enumerate().peekable();
    for (index, service) in model.services.iter().enumerate() {
        lines.push(format!("  subgraph s{index}[\"{}\"]", escape(&service.name)));
        while let Some((id, operation)) = operations.next_if(|(_, it)| it.service == index) {
            lines.push(node(
                id,
                operation,
                findings.get(&*operation.name).map_or(&[], Vec::as_slice),
            ));
        }
        for (id, resource) in service.resources.iter().enumerate() {
            lines.push(format!("    r{index}_{id}[(\"{}\")]", escape(&resource.name)));
        }
        lines.push("  end".into());
    }
    for (id, channel) in model.channels.iter().enumerate() {
        lines.push(format!("  c{id}[[\"{}\"]]", escape(&channel.name)));
    }
    lines.extend(model.operations.iter().enumerate().flat_map(|(id, it)| edges(id, it)));
    lines.push("  classDef proven stroke:#2da44e,stroke-width:2px".into());
    lines.push("  classDef unproven stroke:#cf222e,stroke-width:3px\n".into());
    lines.join("\n")
}

fn node(id: usize, operation: &Operation, findings: &[&Finding]) -> String {
    let verdict = |it: &&Finding| format!("<br/>{}: {}", it.requirement, it.verdict.as_str());
    let verdicts: String = findings.iter().map(verdict).collect();
    let class = match findings {
        [] => "",
        _ if findings.iter().all(|it| it.verdict == Verdict::Proven) => ":::proven",
        _ => ":::unproven",
    };
    format!("    o{id}[\"{}{verdicts}\"]{class}", escape(&operation.name))
}

fn edges(id: usize, operation: &Operation) -> IndexSet<String> {
    let edge =
        |from: &str, label: &str, to: &str| format!("  {from} -->|\"{}\"| {to}", escape(label));
    let (own, mut edges) = (format!("o{id}"), IndexSet::new());
    if let Some(channel) = operation.input.channel {
        let admitted = operation.input.schemas.iter();
        edges.extend(admitted.map(|schema| edge(&format!("c{channel}"), &schema.name, &own)));
    }
    for (index, step) in operation.steps().iter().enumerate() {
        edges.extend(match &step.action {
            Action::Transaction(it) => (it.resource).map(|resource| {
                edge(&own, &step.name, &format!("r{}_{resource}", operation.service))
            }),
            Action::Request { to, .. } => Some(edge(&own, &step.name, &format!("o{to}"))),
            Action::External { .. } => {
                Some(format!("  {own} -.-> x{id}_{index}([\"{}\"])", escape(&step.name)))
            }
            _ => None,
        });
        edges.extend(
            step.messages()
                .iter()
                .map(|it| edge(&own, &it.schema.name, &format!("c{}", it.channel))),
        );
    }
    edges
}

/// Mermaid reads both its own syntax and HTML in a label.
fn escape(text: &str) -> String {
    let escape = |c: char| match c.is_alphanumeric() || " -_.".contains(c) {
        true => c.to_string(),
        false => format!("#{};", u32::from(c)),
    };
    text.chars().map(escape).collect()
}
