//! The race as SVG.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::harness::cores;
use crate::rounds::Standings;
use crate::tails::Tail;

const FONT: &str = "sans-serif";
const COLOURS: [u32; 10] = [
    0xd62728, 0x1f77b4, 0xff7f0e, 0x2ca02c, 0x9467bd, 0x8c564b, 0xe377c2, 0x17becf, 0x999999,
    0x333333,
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn colour(contestant: usize) -> RGBColor {
    let [_, red, green, blue] = COLOURS[contestant % COLOURS.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

/// Draws the title and the legend, and returns the room that is left.
fn page<'a>(path: &'a Path, title: &str, names: &[&str]) -> Result<Area<'a>, Box<dyn Error>> {
    let page = SVGBackend::new(path, (900, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    let (plot, legend) =
        page.titled(&format!("{title}, on {} cores", cores()), (FONT, 22))?.split_horizontally(720);
    for (contestant, &name) in names.iter().enumerate() {
        let top = 20 + 24 * contestant as i32;
        legend.draw(&Rectangle::new([(0, top), (12, top + 12)], colour(contestant).filled()))?;
        legend.draw(&Text::new(name, (18, top), (FONT, 16)))?;
    }
    Ok(plot)
}

fn frame<'a, 'b>(plot: &'a Area<'b>) -> ChartBuilder<'a, 'a, SVGBackend<'b>> {
    let mut frame = ChartBuilder::on(plot);
    frame.margin(14).x_label_area_size(44).y_label_area_size(60);
    frame
}

pub fn throughput(path: &Path, floods: &[(String, Standings)]) -> Result<(), Box<dyn Error>> {
    let names: Vec<_> = floods[0].1.all.iter().map(|standing| standing.name).collect();
    let plot = page(path, "A flood of small closures", &names)?;
    let rates: Vec<Vec<f64>> = floods
        .iter()
        .map(|(_, flood)| {
            flood.all.iter().map(|standing| 1000.0 / standing.typical_nanos()).collect()
        })
        .collect();
    let top = 1.05 * rates.concat().into_iter().fold(0.0, f64::max);
    let mut chart = frame(&plot).build_cartesian_2d(-0.5..floods.len() as f64 - 0.5, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .label_style((FONT, 16))
        .x_labels(floods.len())
        .x_label_formatter(&|&at| {
            floods.get(at.round() as usize).map_or(String::new(), |(shape, _)| shape.clone())
        })
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .x_desc("producers to workers")
        .y_desc("million tasks a second")
        .draw()?;
    let width = 0.85 / names.len() as f64;
    for (shape, rates) in rates.iter().enumerate() {
        chart.draw_series(rates.iter().enumerate().map(|(contestant, &rate)| {
            let left = shape as f64 - 0.425 + width * contestant as f64;
            Rectangle::new([(left, 0.0), (left + width, rate)], colour(contestant).filled())
        }))?;
    }
    Ok(plot.present()?)
}

pub fn latency(path: &Path, scene: &str, tails: &[Tail]) -> Result<(), Box<dyn Error>> {
    let names: Vec<_> = tails.iter().map(|tail| tail.pool).collect();
    let plot = page(path, &format!("From due to start, tasks {scene}"), &names)?;
    // The x axis counts nines: 1 is p90, and 3 is p99.9.
    let quantile = |nines: f64| 1.0 - 0.1f64.powf(nines);
    let micros = |tail: &Tail, nines| tail.nanos.value_at_quantile(quantile(nines)) as f64 / 1000.0;
    let top = 1.5 * tails.iter().map(|tail| micros(tail, 3.0)).fold(0.0, f64::max);
    let mut chart = frame(&plot).build_cartesian_2d(0.0..3.0, (0.05..top).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 16))
        .x_labels(4)
        .x_label_formatter(&|&nines| format!("{:.1}", 100.0 * quantile(nines)))
        .y_label_formatter(&|micros| format!("{}", *micros as f32))
        .x_desc("percentile")
        .y_desc("microseconds")
        .draw()?;
    for (contestant, tail) in tails.iter().enumerate() {
        let points =
            (1..=60).map(|step| f64::from(step) / 20.0).map(|nines| (nines, micros(tail, nines)));
        chart.draw_series(LineSeries::new(
            points,
            colour(contestant).stroke_width(if contestant == 0 { 3 } else { 2 }),
        ))?;
    }
    Ok(plot.present()?)
}
