"""Files of tools that convert does not read all get one message."""

import pytest

CRON_JOB = """\
apiVersion: batch/v1
kind: CronJob
metadata: {name: backup}
spec:
  schedule: "0 3 * * *"
  jobTemplate: {spec: {template: {spec: {containers: [{name: backup, command: [backup]}]}}}}
"""
FILES = {
    "backup.timer": "[Unit]\nDescription=Backup\n\n[Timer]\nOnCalendar=*-*-* 03:00:00\nPersistent=true\n",
    "cronjob.yaml": CRON_JOB,
    "two-documents.yaml": f"{CRON_JOB}---\n{CRON_JOB}",
    "helm.yaml": CRON_JOB.replace('"0 3 * * *"', "{{ .Values.schedule | quote }}"),
    "vercel.json": '{"crons": [{"path": "/api/digest", "schedule": "0 5 * * *"}]}',
    "workflow.yml": "on:\n  schedule:\n    - cron: '0 3 * * *'\njobs: {build: {runs-on: ubuntu-latest}}\n",
    "dependabot.yml": "version: 2\nupdates:\n  - package-ecosystem: pip\n    schedule: {interval: weekly}\n",
    "serverless.yml": "functions:\n  digest:\n    events:\n      - schedule: cron(0 12 * * ? *)\n",
    "wrangler.toml": 'name = "digest"\n\n[triggers]\ncrons = ["0 3 * * *"]\n',
    "celeryconfig.py": "beat_schedule = {\n    'digest': {'task': 'digest', 'schedule': crontab(hour=7)},\n}\n",
    "schedule.rb": "every 1.day, at: '4:30 am' do\n  rake 'digest'\nend\n",
    "migration.sql": "SELECT cron.schedule('0 3 * * *', 'VACUUM');\n",
}


@pytest.mark.parametrize("name", FILES)
def test_the_kind_is_not_recognised(convert, name):
    converted = convert(FILES[name], name=name)
    assert converted.refused(f"{name} is not recognised", "solid-queue, qbt-rules, crontab"), converted.errors


def test_a_mistake_in_a_known_kind_is_still_named(convert):
    assert convert("a:\n  cron: [\n").refused("not valid YAML")
    assert convert("a:\n  schedule: [\n", "--from", "solid-queue").refused("not valid YAML")
