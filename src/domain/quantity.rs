//! Kubernetes quantities, such as `500m`, `2` and `1.5Gi`.

const MEBI_IN_MILLIS: i128 = 1000 << 20;

/// In thousandths, rounded up as Kubernetes does. `None` if it is negative,
/// past an int64, or not a quantity.
pub fn parse(text: &str) -> Option<i128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let place = |units: [&str; 6]| {
        units
            .iter()
            .zip(1..)
            .find_map(|(unit, at)| (*unit == suffix).then_some(at))
    };
    let (twos, tens): (i32, i32) = match suffix {
        "" => (0, 0),
        "m" => (0, -3),
        "u" => (0, -6),
        "n" => (0, -9),
        _ if let Some(at) = place(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) => (at * 10, 0),
        _ if let Some(at) = place(["k", "M", "G", "T", "P", "E"]) => (0, at * 3),
        _ => (
            0,
            suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into(),
        ),
    };
    let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
    let scaled = digits.checked_mul(1 << twos)?;
    let power = 10_i128.checked_pow(tens.unsigned_abs())?;
    let millis = if tens >= 0 {
        scaled.checked_mul(power)?
    } else {
        scaled.checked_add(power - 1)? / power
    };
    (millis / 1000 <= i64::MAX.into()).then_some(millis)
}

pub fn is_positive(text: &str) -> bool {
    parse(text).is_some_and(|millis| millis > 0)
}

/// Rounded down.
pub fn whole_mebibytes(text: &str) -> Option<String> {
    Some(format!("{}Mi", parse(text)? / MEBI_IN_MILLIS))
}

/// `whole` less `part`, and never below 0.
pub fn less(whole: &str, part: &str) -> Option<String> {
    Some(match (parse(whole)? - parse(part)?).max(0) {
        0 => "0".into(),
        rest if rest % MEBI_IN_MILLIS == 0 => format!("{}Mi", rest / MEBI_IN_MILLIS),
        rest if rest % 1000 == 0 => (rest / 1000).to_string(),
        rest => format!("{rest}m"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_as_kubernetes_reads_them() {
        let good = [
            ("2", 2000),
            ("500m", 500),
            (".5", 500),
            ("1.5Ki", 1_536_000),
            ("1e3", 1_000_000),
            ("1n", 1),
        ];
        for (text, millis) in good {
            assert_eq!(parse(text), Some(millis), "{text}");
        }
        for bad in [
            "", ".", "2GB", "2 Gi", "2gi", "2K", "-1", "1.2.3", "Gi", "9Ei", "1e99", "1,5",
        ] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_reservation_is_taken_off() {
        let rest = |whole, part| less(whole, part).unwrap();
        assert_eq!(
            [
                rest("2", "250m"),
                rest("7000Mi", "1Gi"),
                rest("4", "1"),
                rest("1", "2")
            ],
            ["1750m", "5976Mi", "3", "0"]
        );
    }
}
