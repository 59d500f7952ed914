//! Draws a series as SVG: each sender's goodput above, and the receiver's queue below.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::series::{Sample, Series};

const SIZE: (u32, u32) = (640, 440);
const RATES_HEIGHT: u32 = 280;
const FONT: (&str, u32) = ("sans-serif", 15);

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub fn svg(series: &Series) -> Result<String> {
    let samples: Vec<_> = series.samples().collect();
    let curve = |value: &dyn Fn(&Sample) -> f64| -> Vec<_> {
        samples.iter().map(|sample| (sample.time.as_secs_f64() * 1e3, value(sample))).collect()
    };
    let total = curve(&|sample| sample.gbit_per_s.iter().sum());
    let queue = curve(&|sample| sample.longest_queue as f64 / 1024.0);
    let time = 0.0..total.last().map_or(1.0, |&(time, _)| time);

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        let (above, below) = page.split_vertically(RATES_HEIGHT);
        let title = "Simulated: each sender's goodput, and their total in black";
        let mut rates = chart(&above, title, &time, "Gb/s", &total)?;
        rates.draw_series(LineSeries::new(total, BLACK))?;
        for sender in 0..series.senders() {
            let colour = HSLColor(sender as f64 / series.senders() as f64, 0.8, 0.42);
            rates.draw_series(LineSeries::new(curve(&|s| s.gbit_per_s[sender]), colour))?;
        }
        chart(&below, "The switch's queue for the receiver", &time, "KiB", &queue)?
            .draw_series(LineSeries::new(queue, BLACK))?;
        page.present()?;
    }
    Ok(svg)
}

/// Empty axes, on which `highest` just fits.
fn chart<'a, 'b>(
    area: &'a DrawingArea<SVGBackend<'b>, Shift>,
    title: &str,
    time: &Range<f64>,
    unit: &str,
    highest: &[(f64, f64)],
) -> Result<Chart<'a, 'b>> {
    let top = 1.05 * highest.iter().map(|&(_, value)| value).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption(title, FONT)
        .margin(6)
        .margin_right(20)
        .x_label_area_size(36)
        .y_label_area_size(52)
        .build_cartesian_2d(time.clone(), 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .y_labels(6)
        .y_label_formatter(&|value| format!("{value}"))
        .label_style(FONT)
        .x_desc("ms")
        .y_desc(unit)
        .draw()?;
    Ok(chart)
}
