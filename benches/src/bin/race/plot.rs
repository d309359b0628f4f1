//! A race's ratios as a picture.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

const AHEAD: RGBColor = RGBColor(0, 114, 178);
const BEHIND: RGBColor = RGBColor(213, 94, 0);

/// One chart: its title, and a ratio for each row.
pub struct Chart<'a> {
    pub title: String,
    pub ratios: Vec<(&'a str, f64)>,
}

impl Chart<'_> {
    fn height(&self) -> u32 {
        60 + 22 * self.ratios.len() as u32
    }
}

/// Writes an SVG file with the charts one below the other.
pub fn draw(charts: &[Chart], path: &Path) -> Result<()> {
    let height = charts.iter().map(Chart::height).sum();
    let whole = SVGBackend::new(path, (720, height)).into_drawing_area();
    whole.fill(&WHITE)?;
    let mut rest = whole.clone();
    for chart in charts {
        let (area, below) = rest.split_vertically(chart.height());
        draw_bars(chart, &area)?;
        rest = below;
    }
    Ok(whole.present()?)
}

fn draw_bars(Chart { title, ratios }: &Chart, area: &DrawingArea<SVGBackend, Shift>) -> Result<()> {
    let rows = ratios.len();
    let widest = ratios.iter().map(|(_, ratio)| ratio + 0.05).fold(1.2, f64::max);
    let mut chart = (ChartBuilder::on(area).margin(8).x_label_area_size(40).y_label_area_size(160))
        .build_cartesian_2d(0.0..widest, (0..rows.max(2) - 1).into_segmented())?;
    let name = |segment: &SegmentValue<usize>| match *segment {
        SegmentValue::CenterOf(at) if at < rows => ratios[rows - 1 - at].0.into(),
        _ => String::new(),
    };
    (chart.configure_mesh().disable_y_mesh().light_line_style(TRANSPARENT))
        .label_style(("sans-serif", 14))
        .x_desc(title)
        .y_labels(rows)
        .y_label_formatter(&name)
        .draw()?;
    chart.draw_series(ratios.iter().rev().enumerate().map(|(at, &(_, ratio))| {
        let corners = [(0.0, SegmentValue::Exact(at)), (ratio, SegmentValue::Exact(at + 1))];
        let mut bar = Rectangle::new(corners, if ratio > 1.0 { BEHIND } else { AHEAD }.filled());
        bar.set_margin(3, 3, 0, 0);
        bar
    }))?;
    chart.draw_series([PathElement::new(
        [(1.0, SegmentValue::Exact(0)), (1.0, SegmentValue::Last)],
        BLACK,
    )])?;
    Ok(())
}
