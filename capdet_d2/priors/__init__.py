"""Which classes a photo holds, judged from captions, to rescore any detector (Kilickaya et al., 2016)."""
