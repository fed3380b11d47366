//! The table and the chart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};

use crate::cases::Case;
use crate::proxies::Proxy;

const BEGIN: &str = "<!-- written by benches/proxy -->\n";
const END: &str = "<!-- end of benches/proxy -->";

#[derive(Clone, Copy)]
pub struct Figures {
    pub micros: f64,
    /// A part of `micros`.
    pub elector_micros: f64,
    pub megabytes: f64,
}

pub struct Row {
    pub case: &'static Case,
    pub figures: BTreeMap<Proxy, Figures>,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn tables(rows: &[Row]) -> String {
    let proxies: BTreeSet<_> = rows.iter().flat_map(|row| row.figures.keys().copied()).collect();
    let line = |first: &str, cell: &dyn Fn(Proxy) -> String, last: &str| {
        format!(
            "| {first} | {} | {last} |\n",
            proxies.iter().map(|proxy| cell(*proxy)).collect::<Vec<_>>().join(" | ")
        )
    };
    let mut text =
        line("µs of CPU a request (peak MB)", &|proxy| proxy.name().into(), "picket ÷ HAProxy");
    text += &line("---", &|_| "--:".into(), "--:");
    for Row { case, figures } in rows {
        let cell = |proxy| {
            figures.get(&proxy).map_or_else(String::new, |it: &Figures| {
                format!("{:.1} ({:.1})", it.micros, it.megabytes)
            })
        };
        text += &line(
            case.name,
            &cell,
            &format!("{:.2}", figures[&Proxy::Picket].micros / figures[&Proxy::Haproxy].micros),
        );
    }
    text += "\n";
    if let Some(asking) = rows.iter().find_map(|row| row.figures.get(&Proxy::NginxAsking)) {
        text += &format!(
            "- **The elector's part** of nginx + elector is {:.1} µs.\n",
            asking.elector_micros
        );
    }
    text
}

pub fn write_docs(text: &str, rows: &[Row]) -> Result<()> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    std::fs::write(docs.join("performance.svg"), chart(&rows[0]))?;
    let page = std::fs::read_to_string(docs.join("performance.md"))?;
    let (before, rest) =
        page.split_once(BEGIN).context("docs/performance.md lacks its first marker")?;
    let (_, after) = rest.split_once(END).context("docs/performance.md lacks its last marker")?;
    Ok(std::fs::write(docs.join("performance.md"), [before, BEGIN, text, END, after].concat())?)
}

fn chart(row: &Row) -> String {
    let mut bars: Vec<_> = row.figures.iter().collect();
    bars.sort_by(|a, b| a.1.micros.total_cmp(&b.1.micros));
    let scale = 360.0 / bars[bars.len() - 1].1.micros;
    let bar = |(index, (proxy, figures)): (usize, &(&Proxy, &Figures))| {
        let (y, width) = (44 + 28 * index, figures.micros * scale);
        let colour = if **proxy == Proxy::Picket { "#2563eb" } else { "#9ca3af" };
        format!(
            "<text x='122' y='{text}' text-anchor='end'>{}</text><rect x='130' y='{y}' width='{width:.0}' height='20' fill='{colour}'/>\
             <text x='{:.0}' y='{text}'>{:.1} µs, {:.0} MB</text>\n",
            proxy.name(),
            width + 138.0,
            figures.micros,
            figures.megabytes,
            text = y + 15,
        )
    };
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='620' height='{}' font-family='sans-serif' font-size='14'>\n\
         <rect width='100%' height='100%' fill='white'/><text x='12' y='26' font-weight='bold'>{}: CPU a request, and peak memory</text>\n{}</svg>\n",
        52 + 28 * bars.len(),
        row.case.name,
        bars.iter().enumerate().map(bar).collect::<String>(),
    )
}
