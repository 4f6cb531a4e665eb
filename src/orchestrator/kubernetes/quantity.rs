//! Kubernetes quantities, such as `500m` and `2Gi`, as numbers.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Returns the value in thousandths of the unit, so that sums are exact, or `None` if the text is not a
/// quantity.
pub(super) fn value(quantity: &Quantity) -> Option<i128> {
    of_text(&quantity.0)
}

pub(super) fn of_text(text: &str) -> Option<i128> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = text.strip_prefix(number)?;
    let power =
        |suffixes: &[&str]| suffixes.iter().zip(0..).find(|(known, _)| **known == suffix).map(|(_, n)| n);
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|n| 1000_f64.powi(n - 3));
    let binary = power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|n| 1024_f64.powi(n + 1));
    Some((number.parse::<f64>().ok()? * decimal.or(binary)? * 1000.0).round() as i128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_gives_the_same_thousandths() {
        let value = |text: &str| value(&Quantity(text.to_owned()));
        assert_eq!([value("1500m"), value("1.5"), value("15e-1")], [Some(1500); 3]);
        assert_eq!([value("2Ki"), value("2.048k"), value("2048")], [Some(2_048_000); 3]);
        assert_eq!([value(""), value("Gi"), value("1GB")], [None; 3]);
    }
}
