//! Kubernetes quantities, such as `500m`, `2` and `1.5Gi`.

const MEBI_IN_MILLIS: i128 = 1000 << 20;
/// Each is 1024 times the suffix before it.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Each is 1000 times the suffix before it.
const DECIMAL_SUFFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

/// What a suffix multiplies its number by.
enum Multiplier {
    PowerOfTwo(i32),
    PowerOfTen(i32),
}

/// Returns thousandths, rounded up as Kubernetes does. Returns `None` if the text is negative,
/// too large for an int64, or not a quantity.
pub fn parse(text: &str) -> Option<i128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let suffix_start = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(suffix_start);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits: i128 = format!("{whole}{fraction}").parse().ok()?;

    // The result has three decimal places, and the digits have those of the fraction.
    let mut exponent: i32 = 3 - i32::try_from(fraction.len()).ok()?;
    match parse_suffix(suffix)? {
        Multiplier::PowerOfTwo(power) => digits = digits.checked_mul(1_i128 << power)?,
        Multiplier::PowerOfTen(power) => exponent += power,
    }
    let scale = 10_i128.checked_pow(exponent.unsigned_abs())?;
    let millis = if exponent >= 0 {
        digits.checked_mul(scale)?
    } else {
        digits.checked_add(scale - 1)? / scale
    };
    (millis / 1000 <= i128::from(i64::MAX)).then_some(millis)
}

fn parse_suffix(suffix: &str) -> Option<Multiplier> {
    let rank_in = |suffixes: [&str; 6]| {
        let index = suffixes.iter().position(|known| *known == suffix)?;
        i32::try_from(index + 1).ok()
    };
    if let Some(rank) = rank_in(BINARY_SUFFIXES) {
        return Some(Multiplier::PowerOfTwo(rank * 10));
    }
    if let Some(rank) = rank_in(DECIMAL_SUFFIXES) {
        return Some(Multiplier::PowerOfTen(rank * 3));
    }
    let power = match suffix {
        "" => 0,
        "m" => -3,
        "u" => -6,
        "n" => -9,
        _ => {
            let exponent: i8 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
            i32::from(exponent)
        }
    };
    Some(Multiplier::PowerOfTen(power))
}

pub fn is_positive(text: &str) -> bool {
    parse(text).is_some_and(|millis| millis > 0)
}

/// Rounds the quantity down to whole mebibytes.
pub fn whole_mebibytes(text: &str) -> Option<String> {
    Some(format!("{}Mi", parse(text)? / MEBI_IN_MILLIS))
}

/// Subtracts `part` from `whole`. The result is never below 0.
pub fn subtract(whole: &str, part: &str) -> Option<String> {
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
        let rest = |whole, part| subtract(whole, part).unwrap();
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
