//! What a client's `Accept` and `Accept-Encoding` ask for.

use hyper::{
    HeaderMap,
    header::{ACCEPT, ACCEPT_ENCODING, HeaderName},
};

use crate::export::prometheus::Format;

/// One element of such a header, in lower case.
struct Choice {
    name: String,
    version: Option<String>,
    weight: f32,
}

fn choices(headers: &HeaderMap, header: HeaderName) -> Vec<Choice> {
    let parse = |element: &str| {
        let element = element.to_ascii_lowercase();
        let parameter = |key| {
            let mut pairs = element.split(';').skip(1).filter_map(|pair| pair.split_once('='));
            pairs
                .find(|(found, _)| found.trim() == key)
                .map(|(_, value)| value.trim().trim_matches('"').to_owned())
        };
        let weight = parameter("q").map_or(1.0, |weight| weight.parse().unwrap_or(0.0));
        Choice {
            name: element.split(';').next().unwrap_or_default().trim().to_owned(),
            version: parameter("version"),
            weight,
        }
    };
    headers
        .get_all(header)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','))
        .map(parse)
        .collect()
}

pub fn format(headers: &HeaderMap) -> Format {
    let choices = choices(headers, ACCEPT);
    let weight = |names: &[&str], version: &str| {
        let fitting = choices
            .iter()
            .filter(|c| names.contains(&&*c.name) && c.version.as_ref().is_none_or(|v| v == version));
        fitting.map(|choice| choice.weight).fold(0.0, f32::max)
    };
    let open = weight(&["application/openmetrics-text"], "1.0.0");
    if open > 0.0 && open >= weight(&["text/plain", "text/*", "*/*"], "0.0.4") {
        Format::OpenMetrics
    } else {
        Format::Text
    }
}

pub fn wants_gzip(headers: &HeaderMap) -> bool {
    let choices = choices(headers, ACCEPT_ENCODING);
    let named = |name| choices.iter().find(|choice| choice.name == name);
    named("gzip").or_else(|| named("*")).is_some_and(|choice| choice.weight > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn the_heavier_format_wins() {
        for (accept, expected) in [
            (
                "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,text/plain;version=0.0.4;q=0.3,*/*;q=0.2",
                Format::OpenMetrics,
            ),
            ("Application/OpenMetrics-Text", Format::OpenMetrics),
            ("application/openmetrics-text; q=0.1, text/plain", Format::Text),
            ("application/openmetrics-text;q=0", Format::Text),
            ("application/openmetrics-text;version=2.0.0", Format::Text),
            ("*/*", Format::Text),
        ] {
            assert_eq!(format(&headers(ACCEPT, accept)), expected, "{accept}");
        }
    }

    #[test]
    fn gzip_must_be_asked_for() {
        for (value, expected) in [("br, GZIP", true), ("*", true), ("gzip;q=0, *", false), ("notgzip", false)]
        {
            assert_eq!(wants_gzip(&headers(ACCEPT_ENCODING, value)), expected, "{value}");
        }
    }
}
