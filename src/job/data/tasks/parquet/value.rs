//! Parquet's types as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate, NaiveTime};
use num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::data_type::{ByteArray, Int96};
use parquet::record::Field;
use parquet::schema::types::ColumnDescPtr;
use serde_json::Value;

use super::column::Stored;
use super::pandas::Period;
use crate::job::data::tasks::time;

const NANOS_IN_SECOND: i64 = 1_000_000_000;
const SECONDS_IN_DAY: i64 = 86_400;
const OUT_OF_RANGE: &str = "holds a date or time that is out of range";

/// What a file's metadata adds to the type of a column of 64-bit integers.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    AsTyped,
    Duration {
        nanos_in_unit: i64,
    },
    /// Microseconds, in a column that is typed as a time of day.
    DurationAsTime,
    Period(Period),
}

/// An error completes "its column `name` ...".
pub(super) fn convert(stored: Stored, column: &ColumnDescPtr, meaning: Meaning) -> Result<Value, &'static str> {
    match stored {
        Stored::Bool(value) => Ok(value.into()),
        Stored::Int32(number) if column.converted_type() == ConvertedType::UINT_32 => Ok(number.cast_unsigned().into()),
        Stored::Int32(number) => integer(number.into(), column),
        Stored::Int64(number) => count(number, column, meaning),
        Stored::Int96(moment) => legacy_timestamp(&moment),
        Stored::Float(number) => Ok(short_float(number)),
        Stored::Double(number) => Ok(number.into()),
        Stored::Bytes(bytes) => byte_array(bytes, column),
    }
}

/// The metadata counts only where the column's type agrees, since it may date from before a conversion.
fn count(number: i64, column: &ColumnDescPtr, meaning: Meaning) -> Result<Value, &'static str> {
    let duration = |nanos_in_unit: i64| Ok(time::duration(0, 0, i128::from(number) * i128::from(nanos_in_unit)).into());
    let is_plain = matches!(column.logical_type_ref(), None | Some(LogicalType::Integer(_)))
        && matches!(column.converted_type(), ConvertedType::NONE | ConvertedType::INT_64);
    match meaning {
        Meaning::Duration { nanos_in_unit } if is_plain => duration(nanos_in_unit),
        Meaning::DurationAsTime if column.converted_type() == ConvertedType::TIME_MICROS => duration(1_000),
        Meaning::Period(period) if is_plain => period
            .text(number)
            .map(Value::from)
            .ok_or("holds a kind of pandas period that cannot be read; convert it to text"),
        _ => integer(number, column),
    }
}

/// Older writers give only the converted type, which the parquet crate fills in for newer ones where it can.
fn integer(number: i64, column: &ColumnDescPtr) -> Result<Value, &'static str> {
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(of)), _) => timestamp(number, &of.unit, of.is_adjusted_to_u_t_c),
        (Some(LogicalType::Time(of)), _) => time_of_day(number, &of.unit),
        (_, ConvertedType::TIMESTAMP_MILLIS) => timestamp(number, &TimeUnit::MILLIS, true),
        (_, ConvertedType::TIMESTAMP_MICROS) => timestamp(number, &TimeUnit::MICROS, true),
        (_, ConvertedType::TIME_MILLIS) => time_of_day(number, &TimeUnit::MILLIS),
        (_, ConvertedType::TIME_MICROS) => time_of_day(number, &TimeUnit::MICROS),
        (_, ConvertedType::DATE) => date(number),
        (_, ConvertedType::DECIMAL) => decimal(&number.to_string(), column.type_scale()),
        (_, ConvertedType::UINT_64) => Ok(number.cast_unsigned().into()),
        _ => Ok(number.into()),
    }
}

fn byte_array(bytes: ByteArray, column: &ColumnDescPtr) -> Result<Value, &'static str> {
    /// Enough for 76 digits, the most that writers offer.
    const MAX_DECIMAL_BYTES: usize = 64;

    let data = bytes.data();
    match (column.logical_type_ref(), column.converted_type()) {
        (_, ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON) => {
            std::str::from_utf8(data).map(Value::from).map_err(|_| "holds text that is not UTF-8")
        }
        (_, ConvertedType::DECIMAL) if data.len() > MAX_DECIMAL_BYTES => Err("holds a decimal that is too long"),
        (_, ConvertedType::DECIMAL) => decimal(&BigInt::from_signed_bytes_be(data).to_string(), column.type_scale()),
        (_, ConvertedType::INTERVAL) => match data.as_chunks() {
            (&[months, days, milliseconds], []) => {
                let [months, days, milliseconds] = [months, days, milliseconds].map(u32::from_le_bytes);
                Ok(time::duration(months, days, i128::from(milliseconds) * 1_000_000).into())
            }
            _ => Err("holds a damaged interval"),
        },
        (Some(LogicalType::Uuid), _) => {
            let hex = format!("{:032x}", u128::from_be_bytes(data.try_into().map_err(|_| "holds a damaged UUID")?));
            Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into())
        }
        (Some(LogicalType::Float16), _) => match Field::convert_byte_array(column, bytes) {
            Ok(Field::Float16(number)) => Ok(number.to_f64().into()),
            _ => Err("holds a damaged number"),
        },
        _ => Ok(format!("data:;base64,{}", BASE64_STANDARD.encode(data)).into()),
    }
}

/// By way of its shortest digits, so that 0.1 does not become 0.10000000149.
fn short_float(number: f32) -> Value {
    number.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

/// A number if one holds it exactly, and else text.
fn decimal(unscaled: &str, scale: i32) -> Result<Value, &'static str> {
    let scale = usize::from(u8::try_from(scale).map_err(|_| "has a decimal scale that is out of range")?);
    let (sign, digits) = unscaled.split_at(if unscaled.starts_with('-') { 1 } else { 0 });
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    if scale == 0 {
        return crate::json::parse_data(unscaled).map_err(|_| "holds a damaged decimal");
    }
    let text = format!("{sign}{whole}.{fraction}");
    match text.parse::<f64>() {
        Ok(number) if digits.trim_matches('0').len() <= f64::DIGITS as usize => Ok(number.into()),
        _ => Ok(text.into()),
    }
}

fn date(days: i64) -> Result<Value, &'static str> {
    match i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) {
        Some(date) => Ok(date.to_string().into()),
        // DuckDB's infinity.
        None if days.unsigned_abs() == i32::MAX as u64 => Ok(Value::Null),
        None => Err(OUT_OF_RANGE),
    }
}

/// Whole seconds, and the nanoseconds after them.
fn split_seconds(count: i64, unit: &TimeUnit) -> (i64, u32) {
    let in_second = match unit {
        TimeUnit::MILLIS => 1_000,
        TimeUnit::MICROS => 1_000_000,
        TimeUnit::NANOS => NANOS_IN_SECOND,
    };
    (count.div_euclid(in_second), (count.rem_euclid(in_second) * (NANOS_IN_SECOND / in_second)) as u32)
}

fn timestamp(count: i64, unit: &TimeUnit, is_utc: bool) -> Result<Value, &'static str> {
    let (seconds, nanos) = split_seconds(count, unit);
    match DateTime::from_timestamp(seconds, nanos) {
        Some(moment) if is_utc => Ok(format!("{}Z", time::timestamp(moment.naive_utc())).into()),
        Some(moment) => Ok(time::timestamp(moment.naive_utc()).into()),
        // DuckDB's infinity.
        None if count.unsigned_abs() == i64::MAX as u64 => Ok(Value::Null),
        None => Err(OUT_OF_RANGE),
    }
}

/// Spark's and Hive's form: the nanoseconds of the day, and then the Julian day.
fn legacy_timestamp(moment: &Int96) -> Result<Value, &'static str> {
    const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

    let &[low, high, day] = moment.data() else { return Err(OUT_OF_RANGE) };
    let (seconds, nanos) = split_seconds(i64::from(high) << 32 | i64::from(low), &TimeUnit::NANOS);
    let seconds = (i64::from(day) - JULIAN_DAY_OF_EPOCH) * SECONDS_IN_DAY + seconds;
    let moment = DateTime::from_timestamp(seconds, nanos).ok_or(OUT_OF_RANGE)?;
    Ok(time::timestamp(moment.naive_utc()).into())
}

fn time_of_day(count: i64, unit: &TimeUnit) -> Result<Value, &'static str> {
    let (seconds, nanos) = split_seconds(count, unit);
    // DuckDB and PostgreSQL have a time for the end of the day.
    if (seconds, nanos) == (SECONDS_IN_DAY, 0) {
        return Ok("24:00:00".into());
    }
    let time =
        u32::try_from(seconds).ok().and_then(|seconds| NaiveTime::from_num_seconds_from_midnight_opt(seconds, nanos));
    Ok(time.ok_or(OUT_OF_RANGE)?.to_string().into())
}

#[test]
fn the_end_of_the_day_is_a_time_and_nothing_after_it_is() {
    let end = SECONDS_IN_DAY * 1_000_000;
    assert_eq!(time_of_day(end, &TimeUnit::MICROS), Ok("24:00:00".into()));
    assert_eq!(time_of_day(end + 1, &TimeUnit::MICROS), Err(OUT_OF_RANGE));
}
