"""An S3 server (moto) on loopback.

with S3Server() as s3:
    url = s3.upload(folder, "bucket", "prefix")  # s3://bucket/prefix, readable anonymously
    for name, value in s3.environment().items():
        monkeypatch.setenv(name, value)
"""

import logging
from pathlib import Path

import boto3
from moto.server import ThreadedMotoServer

KEYS = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"}


class S3Server:
    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self.server.start()
        self.url = f"http://127.0.0.1:{self.server.get_host_and_port()[1]}"
        keys = {name.lower(): value for name, value in KEYS.items()}
        self.client = boto3.client("s3", endpoint_url=self.url, region_name="us-east-1", **keys)
        return self

    def __exit__(self, *error):
        self.server.stop()

    def environment(self, signed=False):
        """Return the variables that send `s3://` URLs here; with keys if `signed`."""
        return {"AWS_ENDPOINT_URL": self.url, "AWS_REGION": "us-east-1", **(KEYS if signed else {})}

    def bucket(self, name):
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def upload(self, folder, bucket, prefix="", public=True):
        """Copy a folder's files and return their `s3://` root."""
        root = self.bucket(bucket)
        for file in Path(folder).rglob("*"):
            if file.is_file():
                key = f"{prefix}/{file.relative_to(folder).as_posix()}".lstrip("/")
                access = "public-read" if public else "private"
                self.client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes(), ACL=access)
        return f"{root}/{prefix}".rstrip("/")
