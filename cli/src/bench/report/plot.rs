//! Draws results as SVG.

use bytesize::ByteSize;
use plotters::prelude::*;

use super::links::{LinkResult, Links};
use super::sweep::{Point, Sweep};
use crate::CommandError;

const SIZE: (u32, u32) = (960, 640);
const TITLE: (&str, u32) = ("sans-serif", 20);
const TEXT: (&str, u32) = ("sans-serif", 15);
/// These colours are distinct for people who confuse red and green.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];

/// A curve for each series, on logarithmic axes. An empty message stands at half a byte.
pub fn curves(sweep: &Sweep) -> Result<String, CommandError> {
    let x = |point: &Point| (point.bytes as f64).max(0.5);
    let points = || sweep.series.iter().flat_map(|series| &series.points);
    let figures = points().flat_map(|point| [Some(point.median), point.p99]).flatten();
    let (sizes, figures) = (span(points().map(x)), span(figures));

    drawn(|area| {
        let mut chart = chart_on(area, &sweep.title)
            .build_cartesian_2d(sizes.log_scale().base(2.0), figures.log_scale())?;
        (chart.configure_mesh().label_style(TEXT).light_line_style(TRANSPARENT))
            .x_desc("size (faint: the 99th percentile; ring: a new protocol from here on)")
            .y_desc(sweep.unit.name())
            .x_label_formatter(&|&it| ByteSize(it as u64).to_string().replace(".0", ""))
            .y_label_formatter(&|&it| ((it * 1e4).round() / 1e4).to_string())
            .draw()?;
        for (series, colour) in sweep.series.iter().zip(COLOURS.iter().cycle()) {
            let line = |figure: fn(&Point) -> Option<f64>| {
                let at = |point| Some((x(point), figure(point).filter(|&it| it > 0.0)?));
                let mut line: Vec<_> = series.points.iter().filter_map(at).collect();
                line.sort_by(|a, b| a.0.total_cmp(&b.0));
                line
            };
            let style = colour.filled().stroke_width(2);
            chart.draw_series(LineSeries::new(line(|it| it.p99), colour.mix(0.3)))?;
            (chart
                .draw_series(LineSeries::new(line(|it| Some(it.median)), style).point_size(2))?)
            .label(series.label())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            let changes =
                (1..series.points.len()).filter(|&it| series.new_protocol_at(it).is_some());
            let changes = changes.map(|it| &series.points[it]).filter(|point| point.median > 0.0);
            chart.draw_series(changes.map(|it| Circle::new((x(it), it.median), 7, colour)))?;
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).label_font(TEXT);
        Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
    })
}

/// A square for each link, which is darker with more bandwidth, and orange if the link is slow.
pub fn matrix(report: &Links) -> Result<String, CommandError> {
    let last = report.ends.len() - 1;
    let title = format!(
        "Bandwidth at {} bytes; full blue is {:.0} MB/s, orange is slow",
        report.bytes, report.good.1
    );
    let name = |place: &SegmentValue<usize>| match *place {
        SegmentValue::CenterOf(end) if end <= last => report.name(end),
        _ => String::new(),
    };
    let square = |link: &LinkResult| {
        let share = (link.megabytes_per_second / report.good.1).clamp(0.0, 1.0);
        let colour = if report.is_slow(link) { COLOURS[2].mix(1.0) } else { COLOURS[0].mix(share) };
        let edge = |end| if end > last { SegmentValue::Last } else { SegmentValue::Exact(end) };
        let corners = [0, 1].map(|step| (edge(link.to + step), edge(link.from + step)));
        Rectangle::new(corners, colour.filled())
    };
    drawn(|area| {
        let axis = || (0..last).into_segmented();
        let mut chart =
            chart_on(area, &title).y_label_area_size(180).build_cartesian_2d(axis(), axis())?;
        (chart.configure_mesh().disable_mesh().label_style(TEXT).x_desc("to").y_desc("from"))
            .x_label_formatter(&name)
            .y_label_formatter(&name)
            .draw()?;
        Ok(chart.draw_series(report.links.iter().map(square)).map(drop)?)
    })
}

type Area<'a> = DrawingArea<SVGBackend<'a>, plotters::coord::Shift>;

fn drawn(draw: impl FnOnce(&Area<'_>) -> Result<(), CommandError>) -> Result<String, CommandError> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    draw(&area)?;
    area.present()?;
    drop(area);
    Ok(svg)
}

fn chart_on<'a, 'b, 'c>(area: &'a Area<'c>, title: &str) -> ChartBuilder<'a, 'b, SVGBackend<'c>> {
    let mut chart = ChartBuilder::on(area);
    chart.caption(title, TITLE).margin(20).x_label_area_size(55).y_label_area_size(100);
    chart
}

/// A range with room around all the `values` that a logarithmic axis can show.
fn span(values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    let values: Vec<_> = values.filter(|&value| value > 0.0).collect();
    let end = |pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick).unwrap_or(1.0);
    end(f64::min) / 1.5..end(f64::max) * 1.5
}
