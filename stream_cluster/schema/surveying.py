from stream_cluster.schema.sample import SAMPLE_RECORDS

SURVEY_RECORDS = SAMPLE_RECORDS
