"""Two replicas on S3 under classifying, changes, store faults and kills. Is any promise broken?"""
