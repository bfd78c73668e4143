"""Multi-domain tasks made from the Rdatasets collection, whose files are PACKAGE/TABLE.csv."""

import numpy as np
import pandas as pd

MOST_DOMAINS, MOST_ROWS = 6, 1500


def thirds(column):
    return lambda table: pd.qcut(table[column], 3, labels=["low", "middle", "high"])


def periods(column, length):
    return lambda table: table[column] // length * length


def holds(condition):
    return lambda table: np.where(table.eval(condition), "yes", "no")


def rain(table):
    return np.where(table["events"].str.contains("Rain", na=False), "rain", "dry")


# Each table's domain, its label, and the columns that would give either away.
FOR_FITTING = {
    "modeldata/hpc_data": ("protocol", "class"),
    "mosaicData/Weather": ("city", rain, "events", "date", "precip"),
    "ggplot2/diamonds": ("color", "cut"),
    "palmerpenguins/penguins": ("island", "sex"),
    "carData/Chile": ("region", "vote"),
    "carData/WVS": ("country", "poverty"),
    "ISLR/OJ": ("StoreID", "Purchase", "STORE", "Store7"),
    "modeldata/attrition": ("JobRole", "Attrition", "Department"),
    "modeldata/mlc_churn": ("area_code", "churn"),
    "modeldata/lending_club": ("addr_state", "Class"),
    "dplyr/storms": (periods("year", 10), "status", "year", "name", "category"),
    "Ecdat/Computers": (periods("trend", 7), thirds("price"), "trend", "price"),
    "ggplot2movies/movies": (periods("year", 10), "Drama", "year", "title"),
    "modeldata/hotel_rates": (
        "country",
        "market_segment",
        "agent",
        "company",
        "distribution_channel",
    ),
    "nycflights13/flights": (
        "carrier",
        thirds("arr_delay"),
        "arr_delay",
        "arr_time",
        "tailnum",
        "time_hour",
    ),
    "ratdat/complete": (
        periods("year", 5),
        "genus",
        "year",
        "record_id",
        "species_id",
        "species",
        "taxa",
    ),
    "Stat2Data/Kershaw": ("Inning", "PitchType", "Time", "Batter"),
    "plyr/baseball": (periods("year", 20), thirds("rbi"), "year", "rbi", "id", "team"),
    "stevedata/TV16": ("state", "votetrump", "uid"),
    "modeldata/credit_data": ("Job", "Status"),
    "psych/bfi": ("education", "gender"),
    "plm/RiceFarms": ("region", "varieties", "id"),
}
# Never tune on these, or they are spent.
UNSEEN = {
    "DAAG/nassCDS": ("yearacc", "injSeverity", "dead", "caseid", "weight"),
    "AER/NMES1988": ("region", "insurance"),
    "carData/MplsStops": ("policePrecinct", "problem", "idNum", "date", "neighborhood"),
    "modeldata/ames": ("Neighborhood", thirds("Sale_Price"), "Sale_Price"),
    "modeldata/wa_churn": ("payment_method", "churn"),
    "nycflights13/weather": ("month", holds("visib < 10"), "visib", "year", "time_hour"),
    "openintro/loans_full_schema": ("state", "homeownership", "emp_title"),
    "openintro/yrbss": ("race", "gender"),
    "Stat2Data/Hawks": (
        periods("Year", 3),
        "Age",
        "Year",
        "BandNumber",
        "CaptureTime",
        "ReleaseTime",
    ),
    "stevedata/gss_wages": (periods("year", 10), "occrecode", "year", "occ10"),
    "Ecdat/HI": ("region", "whi", "wght"),
    "openintro/epa2021": ("mfr_name", "drive_sys", "drive_desc", "division", "carline", "mfr_code"),
}

# The same tables with a number to predict.
NUMBERS_FOR_FITTING = {
    "ggplot2/diamonds": ("color", "price"),
    "mosaicData/Weather": (
        "city",
        "avg_humidity",
        "high_humidity",
        "low_humidity",
        "date",
        "precip",
    ),
    "Ecdat/Computers": (periods("trend", 7), "price", "trend"),
    "ggplot2movies/movies": (periods("year", 10), "rating", "year", "title"),
    "modeldata/hotel_rates": ("country", "avg_price_per_room", "agent", "company"),
    "nycflights13/flights": ("carrier", "arr_delay", "arr_time", "tailnum", "time_hour"),
    "plyr/baseball": (periods("year", 20), "rbi", "year", "id", "team"),
    "modeldata/credit_data": ("Job", "Income"),
    "plm/RiceFarms": ("region", "goutput", "noutput", "id"),
    "palmerpenguins/penguins": ("island", "body_mass_g"),
    "modeldata/attrition": ("JobRole", "MonthlyIncome", "Department"),
    "dplyr/storms": (periods("year", 10), "pressure", "year", "name"),
    "ratdat/complete": (periods("year", 5), "weight", "year", "record_id"),
    "psych/bfi": ("education", "age"),
}
NUMBERS_UNSEEN = {
    "modeldata/ames": ("Neighborhood", "Sale_Price"),
    "AER/NMES1988": ("region", "visits"),
    "nycflights13/weather": ("month", "wind_speed", "wind_gust", "year", "time_hour"),
    "openintro/loans_full_schema": ("state", "interest_rate", "grade", "sub_grade", "emp_title"),
    "openintro/yrbss": ("race", "weight"),
    "stevedata/gss_wages": (periods("year", 10), "realrinc", "year", "occ10"),
    "Ecdat/HI": ("region", "whrswk", "wght"),
    "modeldata/wa_churn": ("payment_method", "total_charges"),
}


def rows(folder, name, tasks=FOR_FITTING | UNSEEN):
    """Return a sample of the largest domains, largest first, with `domain` and `label`."""
    domain, label, *unused = tasks[name]
    table = pd.read_csv(folder / f"{name}.csv", low_memory=False)
    for column, given in (("domain", domain), ("label", label)):
        table[column] = given(table) if callable(given) else table.pop(given)
    table = table.drop(columns=["rownames", *unused]).dropna(subset=["domain", "label"])
    table = table.astype({"domain": str, "label": str}).sample(frac=1, random_state=0)
    largest = table["domain"].value_counts().index[:MOST_DOMAINS]
    return pd.concat(table[table["domain"] == each].head(MOST_ROWS) for each in largest)
