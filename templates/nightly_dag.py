"""An Airflow DAG that launches the Flex Template once for each date. Copy it and edit STUDY.

It reads these Airflow variables: counterpoise_project, counterpoise_region, counterpoise_bucket,
counterpoise_template (the specification's gs:// path), counterpoise_image and
counterpoise_service_account.
"""

from datetime import UTC, datetime, timedelta

from airflow.providers.google.cloud.operators.dataflow import DataflowStartFlexTemplateOperator
from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable

PROJECT = "{{ var.value.counterpoise_project }}"
BUCKET = "gs://{{ var.value.counterpoise_bucket }}"

# The parameters of metadata.json. Airflow fills {{ ... }}, and counterpoise fills {run_date}.
STUDY = {
    "study": "patt",
    # Only the columns in use are read, but * needs access to all, those with policy tags too.
    "query": "SELECT * FROM `" + PROJECT + ".analytics.users` WHERE day = '{run_date}'",
    "id": "user_id",
    "treatment": "treated",
    "covariates": "x_*",
    "outcomes": "revenue",
    "min_ess": "1000",
    "max_weight_gate": "500",
    "run_date": "{{ ds }}",
    "output": BUCKET + "/results/{run_date}",
    "warm_start": BUCKET + "/results/{run_date-1}",  # and tonight's input is checked against it
    "staging": BUCKET + "/staging",
    "output_dataset": PROJECT + ".effects",
    "overwrite": "true",  # so that a retried or cleared task replaces its own date
    "log_format": "json",
}

with DAG(
    "counterpoise_nightly",
    # At 03:00, for the day that began 24 hours before: `ds` is yesterday, whose data is whole.
    schedule=CronDataIntervalTimetable("0 3 * * *", timezone="UTC"),
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,  # each night starts from the one before
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
) as dag:
    DataflowStartFlexTemplateOperator(
        task_id="study",
        max_active_tis_per_dag=1,  # a backfill has a limit of its own in place of max_active_runs
        project_id=PROJECT,
        location="{{ var.value.counterpoise_region }}",
        body={
            "launchParameter": {
                "jobName": "counterpoise-{{ ds_nodash }}",
                "containerSpecGcsPath": "{{ var.value.counterpoise_template }}",
                "parameters": STUDY | {"sdk_container_image": "{{ var.value.counterpoise_image }}"},
                "environment": {
                    "serviceAccountEmail": "{{ var.value.counterpoise_service_account }}",
                    "tempLocation": BUCKET + "/temp",
                    "machineType": "n2-standard-8",
                    # Autoscaling goes by a stage's input, which here is only a few names.
                    "autoscalingAlgorithm": "AUTOSCALING_ALGORITHM_NONE",
                    "numWorkers": 16,
                    "maxWorkers": 16,
                },
            }
        },
        wait_until_finished=True,
    )
