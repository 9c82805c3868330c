//! Iceberg's partition transforms.

use std::sync::Arc;

use alluvia_model::{ColumnType, Error, Result, Transform};
use arrow::array::{ArrayRef, AsArray, Date32Array, Decimal128Array, Int32Array, Int64Array};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType};
use iceberg::spec::Transform as IcebergTransform;
use iceberg::transform::create_transform_function;

use crate::format::Value;

const MICROS_PER_HOUR: i64 = 3_600_000_000;

/// The source field and the transform of each partition field. Alluvia writes one at most; others may write more.
pub type Scheme = Arc<[(i32, IcebergTransform)]>;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Partition {
    pub scheme: Scheme,
    pub values: Vec<Option<Value>>,
}

pub fn iceberg_transform(transform: Transform) -> IcebergTransform {
    match transform {
        Transform::Identity => IcebergTransform::Identity,
        Transform::Hour => IcebergTransform::Hour,
        Transform::Day => IcebergTransform::Day,
        Transform::Month => IcebergTransform::Month,
        Transform::Year => IcebergTransform::Year,
        Transform::Range(width) => IcebergTransform::Truncate(width),
        Transform::Bucket(buckets) => IcebergTransform::Bucket(buckets),
    }
}

/// The transform as the pipeline file names it, if the file could name it for this type.
pub fn model_transform(transform: IcebergTransform, source: &ColumnType) -> Option<Transform> {
    Some(match (transform, source) {
        (IcebergTransform::Identity, _) => Transform::Identity,
        (IcebergTransform::Hour, _) => Transform::Hour,
        (IcebergTransform::Day, _) => Transform::Day,
        (IcebergTransform::Month, _) => Transform::Month,
        (IcebergTransform::Year, _) => Transform::Year,
        (IcebergTransform::Bucket(buckets), _) => Transform::Bucket(buckets),
        (IcebergTransform::Truncate(width), ColumnType::Int | ColumnType::Long | ColumnType::Decimal { .. }) => {
            Transform::Range(width)
        }
        _ => return None,
    })
}

pub fn result_type(transform: IcebergTransform, source: &ColumnType) -> ColumnType {
    match transform {
        IcebergTransform::Identity | IcebergTransform::Truncate(_) | IcebergTransform::Void => source.clone(),
        IcebergTransform::Day => ColumnType::Date,
        _ => ColumnType::Int,
    }
}

/// The partition of each value: a date for `day`, the value's own type for `range` and a bare column, and an int for
/// the rest. A result that its type cannot hold is the nearest that it can.
pub fn partition_values(transform: Transform, values: &ArrayRef) -> Result<ArrayRef> {
    let timestamps = values.as_primitive_opt::<TimestampMicrosecondType>();
    let unfit = || Error::bug(format!("{transform:?} cannot partition {}", values.data_type()));
    let days = || match timestamps {
        Some(micros) => Ok(micros.unary(|micros| micros.div_euclid(24 * MICROS_PER_HOUR) as i32)),
        None => values.as_primitive_opt::<Date32Type>().cloned().ok_or_else(unfit),
    };
    let of_days = |map: fn(i32) -> i32| days().map(|days: Date32Array| -> Int32Array { days.unary(map) });
    Ok(match transform {
        Transform::Identity => values.clone(),
        Transform::Hour => {
            let hour = |micros: i64| micros.div_euclid(MICROS_PER_HOUR).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
            Arc::new(timestamps.ok_or_else(unfit)?.unary::<_, Int32Type>(hour))
        }
        Transform::Day => Arc::new(days()?),
        Transform::Month => Arc::new(of_days(month_of)?),
        Transform::Year => Arc::new(of_days(|day| month_of(day).div_euclid(12))?),
        Transform::Range(width) => truncate(values, width).ok_or_else(unfit)?,
        Transform::Bucket(_) => create_transform_function(&iceberg_transform(transform))
            .and_then(|bucket| bucket.transform(values.clone()))
            .map_err(Error::bug)?,
    })
}

fn truncate(values: &ArrayRef, width: u32) -> Option<ArrayRef> {
    let floor = |value: i64| value.saturating_sub(value.rem_euclid(width.into()));
    Some(match values.data_type() {
        DataType::Int32 => {
            let floor = |value: i32| floor(value.into()).max(i32::MIN.into()) as i32;
            Arc::<Int32Array>::new(values.as_primitive::<Int32Type>().unary(floor))
        }
        DataType::Int64 => Arc::<Int64Array>::new(values.as_primitive::<Int64Type>().unary(floor)),
        DataType::Decimal128(precision, _) => {
            let least = 1 - 10i128.pow((*precision).into());
            let floor = |value: i128| value.saturating_sub(value.rem_euclid(width.into())).max(least);
            let floors: Decimal128Array = values.as_primitive::<Decimal128Type>().unary(floor);
            Arc::new(floors.with_data_type(values.data_type().clone()))
        }
        _ => return None,
    })
}

/// Months since January 1970, for every day that an i32 holds; calendar libraries stop far short of that.
/// Years are counted from March, so that the leap day is the last.
fn month_of(day: i32) -> i32 {
    const DAYS_PER_ERA: i64 = 146_097;
    let since_year_zero = i64::from(day) + 719_468;
    let (era, day) = (since_year_zero.div_euclid(DAYS_PER_ERA), since_year_zero.rem_euclid(DAYS_PER_ERA));
    let year = (day - day / 1_460 + day / 36_524 - day / 146_096) / 365;
    let since_march = (5 * (day - (365 * year + year / 4 - year / 100)) + 2) / 153;
    ((era * 400 + year - 1970) * 12 + since_march + 2) as i32
}

#[cfg(test)]
mod tests {
    use arrow::array::TimestampMicrosecondArray;
    use chrono::Datelike;

    use super::*;

    #[test]
    fn months_agree_with_the_calendar() {
        for day in (-800..800).chain((-900_000..3_000_000).step_by(97)) {
            let date = Date32Type::to_naive_date_opt(day).unwrap();
            assert_eq!(month_of(day), (date.year() - 1970) * 12 + date.month0() as i32, "{date}");
        }
        assert!(month_of(i32::MIN) < 0 && month_of(i32::MAX) > 0);
    }

    #[test]
    fn the_last_instant_before_1970_is_in_the_period_before() {
        let instant: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![-1]));
        for transform in [Transform::Hour, Transform::Day, Transform::Month, Transform::Year] {
            let partition = partition_values(transform, &instant).unwrap();
            assert_eq!(Value::at(&partition, 0), Some(Value::Integer(-1)), "{transform:?}");
        }
    }

    #[test]
    fn a_range_rounds_down_and_never_wraps() {
        let values: ArrayRef = Arc::new(Int32Array::from(vec![-1, 19, i32::MIN + 1]));
        let ranges = partition_values(Transform::Range(10), &values).unwrap();
        assert_eq!(ranges.as_primitive::<Int32Type>().values(), &[-10, 10, i32::MIN]);
    }
}
